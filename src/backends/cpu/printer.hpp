// From kernel IR to LLVM IR.
#pragma once

#include <llvm-c/Types.h>

#include "backends/cpu/target.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::cpu {

/// Adds `kernel` to `module` as the KernelFunction named kKernelSymbol, and returns that. It is
/// ready for code generation with no optimisation passes: in SSA form, with rotated loops and alias
/// tags.
LLVMValueRef print_kernel(const kernel::Kernel& kernel, const Target& target, LLVMModuleRef module);

}  // namespace adjoin::cpu
