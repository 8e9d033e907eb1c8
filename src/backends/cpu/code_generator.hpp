// From kernel IR to an object file.
#pragma once

#include <string>

#include "backends/cpu/target.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::cpu {

/// A position-independent object file that defines kKernelSymbol. Thread-safe. It runs LLVM's code
/// generator alone: the schedules have already vectorised and unrolled.
std::string generate_object(const kernel::Kernel& kernel, const Target& target);

/// All that the object depends on besides the kernel, as text.
std::string code_generator_signature(const Target& target);

}  // namespace adjoin::cpu
