// From compute capability 9.0, a kernel may start while the one before it still runs. It loads what
// no earlier step writes, such as weights, and then waits for that kernel to end.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernel/kernel.hpp"

namespace adjoin::cuda {

/// For each instruction, whether it runs before the wait: some loads of the `settled` buffers,
/// prefetches, and index arithmetic. All of these are outside any block.
using EarlyWork = std::vector<bool>;

/// Nothing for a kernel that runs too long to gain. Waiting costs it some freedom to reorder loads.
std::optional<EarlyWork> early_work(const kernel::Kernel& kernel, std::span<const int> settled);

}  // namespace adjoin::cuda
