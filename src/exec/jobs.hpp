// Independent pieces of a compilation, side by side.
#pragma once

#include <cstddef>
#include <functional>

namespace adjoin::exec {

/// Starts `job(0)`, `job(1)`, ... in that order, and throws the first one's error if any fails.
/// The threads are its own, so that it takes none from a running program. A cancelled call
/// starts no more jobs. Each job runs under a ForkDelay, so it must not start jobs itself.
void run_jobs(std::size_t count, int threads, const std::function<void(std::size_t)>& job);

}  // namespace adjoin::exec
