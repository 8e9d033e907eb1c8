// Kernel IR as CUDA C++.
#pragma once

#include <string>

#include "backends/cuda/overlap.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::cuda {

inline constexpr const char* kKernelName = "adjoin_kernel";

/// A source file that includes nothing and defines kKernelName. Its parameters are the kernel's
/// arguments, each aligned to 16 bytes, and then an exec::IndexFault. It must be compiled without
/// contraction. With `early` work, it may be launched before the kernel ahead of it ends.
std::string print(const kernel::Kernel& kernel, const std::optional<EarlyWork>& early = {});

}  // namespace adjoin::cuda
