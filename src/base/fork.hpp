// The child of a `fork` has one thread, so it must inherit no lock that another thread holds.
// Each lock of the library is of one of the three kinds here.
#pragma once

#include <atomic>
#include <mutex>

namespace adjoin {

/// A number that is different in the child of a `fork`.
int process_generation();

/// Has `fork` take `mutex`, which is never destroyed. Returns true.
bool hold_during_fork(std::mutex& mutex);

template <class Owner>
struct ForkSafeMutex {
  static constinit inline std::mutex mutex;
  /// Set when the library is loaded, so never while another thread forks.
  static inline const bool kIsRegistered = hold_during_fork(mutex);
};

/// The one mutex of `Owner`, for brief work on process-wide state. `fork` waits until it is free.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static_cast<void>(ForkSafeMutex<Owner>::kIsRegistered);
  return ForkSafeMutex<Owner>::mutex;
}

/// `fork` waits until none of these is alive. For code that takes locks we cannot reach, such as
/// LLVM's. That code must not call the user's, which may be waiting for the thread that forks, nor
/// wait for another thread to make one of these.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();

  /// Whether this thread has one.
  static bool is_held();
};

/// A mutex that is free in the child, whoever held it. For long work that may call the user's
/// code, and that changes shared state only as its last act.
class ProcessMutex {
 public:
  void lock();
  void unlock();

 private:
  static constexpr int kFree = -1;

  /// The generation of the process in which it was locked.
  std::atomic<int> holder_ = kFree;
};

}  // namespace adjoin
