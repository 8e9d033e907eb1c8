// The threads that share out a kernel's tasks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace adjoin::exec {

/// Each thread starts on its own contiguous share of the tasks, so that it meets the same data in
/// one loop after another, and then helps with the others' shares. Workers start when first needed,
/// and again in the child of a `fork`. Between loops they spin briefly, then sleep.
class ThreadPool {
 public:
  /// `threads` counts the caller, so 1 makes no thread.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// One pool for all who ask for this size, so that they do not spin against each other.
  static std::shared_ptr<ThreadPool> shared(int threads);

  int threads() const { return threads_; }

  /// Calls `body(thread, begin, end)`, which must not throw, on ranges that partition [0, tasks).
  /// Calls that overlap in time differ in `thread`, which is below `threads()`. A caller that finds
  /// the workers busy with another loop runs all of its own tasks itself.
  template <class Body>
  void for_ranges(std::int64_t tasks, const Body& body) {
    if (tasks <= 0) return;
    if (tasks > 1 && threads_ > 1) {
      const auto call = [](const void* closure, int thread, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(closure))(thread, begin, end);
      };
      if (try_in_parallel({call, &body, tasks})) return;
    }
    body(0, 0, tasks);
  }

 private:
  struct Loop {
    void (*call)(const void* closure, int thread, std::int64_t begin, std::int64_t end) = nullptr;
    const void* closure = nullptr;
    std::int64_t tasks = 0;
  };
  class Crew;

  bool try_in_parallel(const Loop& loop);

  int threads_;
  /// Owned, but abandoned in the child of a `fork`, where its threads do not exist.
  std::atomic<Crew*> crew_ = nullptr;
};

}  // namespace adjoin::exec
