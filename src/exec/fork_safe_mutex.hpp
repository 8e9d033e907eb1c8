// Locks on process-wide state, which a child must not inherit from a thread that it does not have.
#pragma once

#include <pthread.h>

#include <mutex>

namespace adjoin::exec {

/// The one mutex of `Owner`. `fork` waits until it is free. Hold no other such mutex with it.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace adjoin::exec
