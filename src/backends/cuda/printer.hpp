// Kernel IR as CUDA C++.
#pragma once

#include <string>

#include "kernel/kernel.hpp"

namespace adjoin::cuda {

inline constexpr const char* kKernelName = "adjoin_kernel";

/// A source file that includes nothing and defines kKernelName. Its parameters are the kernel's
/// arguments, each aligned to 16 bytes, and then an exec::IndexFault. It must be compiled without
/// contraction.
std::string print(const kernel::Kernel& kernel);

}  // namespace adjoin::cuda
