#include "backends/cpu/llvm.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/Target.h>

#include <mutex>

namespace adjoin::cpu {

void initialize_llvm(Architecture architecture) {
  static std::once_flag x86;
  static std::once_flag arm;
  if (architecture == Architecture::X86) {
    std::call_once(x86, [] {
      LLVMInitializeX86TargetInfo();
      LLVMInitializeX86Target();
      LLVMInitializeX86TargetMC();
      LLVMInitializeX86AsmPrinter();
    });
  } else {
    std::call_once(arm, [] {
      LLVMInitializeAArch64TargetInfo();
      LLVMInitializeAArch64Target();
      LLVMInitializeAArch64TargetMC();
      LLVMInitializeAArch64AsmPrinter();
    });
  }
}

std::string take_message(char* message) {
  const Owned<char*, LLVMDisposeMessage> owned(message);
  return message == nullptr ? "" : message;
}

}  // namespace adjoin::cpu
