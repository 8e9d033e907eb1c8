#include "backends/cpu/llvm.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/Target.h>

#include "base/fail.hpp"

namespace adjoin::cpu {

void initialize_llvm() {
  static const bool is_ready =
      LLVMInitializeNativeTarget() == 0 && LLVMInitializeNativeAsmPrinter() == 0;
  if (!is_ready) fail<DeviceError>("cpu: LLVM was built without support for this processor");
}

std::string take_message(char* message) {
  const Owned<char*, LLVMDisposeMessage> owned(message);
  return message == nullptr ? "" : message;
}

}  // namespace adjoin::cpu
