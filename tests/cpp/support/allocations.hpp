// Counts what `operator new` gives the tests' process.
#pragma once

#include <atomic>
#include <cstdint>

namespace adjoin::test {

inline std::atomic<std::int64_t> allocations = 0;
/// Whether to leave out what shared libraries allocate, such as a GPU's driver.
inline std::atomic<bool> counts_only_own = false;

}  // namespace adjoin::test
