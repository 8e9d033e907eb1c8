#include "exec/jobs.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "base/cancel.hpp"
#include "base/fork.hpp"
#include "exec/thread_pool.hpp"

namespace adjoin::exec {

void run_jobs(std::size_t count, int threads, const std::function<void(std::size_t)>& job) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<std::size_t> next = 0;
  ThreadPool pool(static_cast<int>(std::min<std::size_t>(threads, count)));
  pool.for_ranges(pool.threads(), [&](int /*thread*/, int64_t /*begin*/, int64_t /*end*/) {
    for (std::size_t i = next++; i < count; i = next++) {
      if (is_cancelled()) {
        next = count;
        return;
      }
      try {
        const ForkDelay delay;
        job(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  });
  throw_if_cancelled();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace adjoin::exec
