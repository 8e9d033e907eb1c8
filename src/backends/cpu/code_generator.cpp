#include "backends/cpu/code_generator.hpp"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include <array>

#include "backends/cpu/llvm.hpp"
#include "backends/cpu/printer.hpp"
#include "base/fail.hpp"
#include "exec/lending_pool.hpp"

namespace adjoin::cpu {
namespace {

/// Raise this when the same kernel comes to give different code, so that cached objects go stale.
constexpr int kRevision = 5;

/// Serves every processor of an architecture, since a function names its own.
class CodeGenerator {
 public:
  explicit CodeGenerator(Architecture architecture) : triple_(triple_of(architecture)) {
    initialize_llvm(architecture);
    LLVMTargetRef found = nullptr;
    char* problem = nullptr;
    if (LLVMGetTargetFromTriple(triple_.c_str(), &found, &problem) != 0) {
      fail<DeviceError>("cpu: cannot generate code for {}: {}", triple_, take_message(problem));
    }
    machine_.reset(LLVMCreateTargetMachine(found, triple_.c_str(), "", "", LLVMCodeGenLevelDefault,
                                           LLVMRelocPIC, LLVMCodeModelSmall));
    layout_.reset(LLVMCreateTargetDataLayout(machine_.get()));
  }

  std::string generate(const ModulePrinter& print) {
    // A context keeps every constant it has seen, so each object gets its own.
    const Owned<LLVMContextRef, LLVMContextDispose> context(LLVMContextCreate());
    LLVMContextSetDiscardValueNames(context.get(), 1);
    const Owned<LLVMModuleRef, LLVMDisposeModule> module(
        LLVMModuleCreateWithNameInContext("", context.get()));
    LLVMSetTarget(module.get(), triple_.c_str());
    LLVMSetModuleDataLayout(module.get(), layout_.get());
    print(module.get());
    verify(module.get());
    return emit(module.get());
  }

 private:
  /// The code generator would abort the process on invalid IR.
  static void verify(LLVMModuleRef module) {
    char* problem = nullptr;
    const bool is_broken = LLVMVerifyModule(module, LLVMReturnStatusAction, &problem) != 0;
    const std::string message = take_message(problem);
    if (is_broken)
      fail<InternalError>("internal error, a kernel's LLVM IR is invalid: {}", message);
  }

  std::string emit(LLVMModuleRef module) {
    char* problem = nullptr;
    LLVMMemoryBufferRef buffer = nullptr;
    const bool has_failed = LLVMTargetMachineEmitToMemoryBuffer(
                                machine_.get(), module, LLVMObjectFile, &problem, &buffer) != 0;
    const Owned<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> object(buffer);
    if (has_failed) {
      fail<InternalError>("internal error, LLVM cannot compile a kernel: {}",
                          take_message(problem));
    }
    return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
  }

  std::string triple_;
  Owned<LLVMTargetMachineRef, LLVMDisposeTargetMachine> machine_;
  Owned<LLVMTargetDataRef, LLVMDisposeTargetData> layout_;
};

}  // namespace

const char* triple_of(Architecture architecture) {
  return architecture == Architecture::X86 ? "x86_64-unknown-linux-gnu"
                                           : "aarch64-unknown-linux-gnu";
}

std::string generate_object(Architecture architecture, const ModulePrinter& print) {
  // Setting one up costs as much as compiling a small kernel. They are never destroyed, because
  // another thread may be compiling when the process exits.
  static auto& generators = *new std::array<exec::LendingPool<CodeGenerator>, 2>;
  return generators[static_cast<std::size_t>(architecture)]
      .borrow([&] { return std::make_unique<CodeGenerator>(architecture); })
      ->generate(print);
}

std::string generate_object(const kernel::Kernel& kernel, const Target& target) {
  return generate_object(target.architecture,
                         [&](LLVMModuleRef module) { print_kernel(kernel, target, module); });
}

std::string code_generator_signature(const Target& target) {
  return fmt::format("cpu {}, LLVM {}, {} {}, {}-byte vectors\n", kRevision, LLVM_VERSION_STRING,
                     target.processor, target.features, target.vector_bytes);
}

}  // namespace adjoin::cpu
