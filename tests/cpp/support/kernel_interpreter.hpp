// Runs kernel IR as a GPU would, a thread at a time.
#pragma once

#include <cstddef>
#include <vector>

#include "kernel/kernel.hpp"

namespace adjoin::test {

/// A byte that makes NaN in every float type.
inline constexpr int kPoison = 0xff;

/// Throws IndexError for a fault, and InternalError for what the kernel IR's contract forbids.
void interpret(const kernel::Kernel& kernel, std::vector<std::byte*> arguments,
               int subgroup_threads);

}  // namespace adjoin::test
