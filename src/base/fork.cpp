#include "base/fork.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <vector>

namespace adjoin {
namespace {

// `std::atomic::wait` counts its waiters in a table, which a child would inherit without them.
void wait_while(std::atomic<int>& word, int value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

void wake_waiters(std::atomic<int>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

constinit std::atomic<int> generation = 0;

/// Held by a thread that forks, and passed through to make a ForkDelay.
constinit std::mutex gate;
/// How many threads have a ForkDelay, and how many this one has.
constinit std::atomic<int> delaying_threads = 0;
constinit thread_local int own_delays = 0;

/// Guarded by `gate`. Never destroyed, since a thread may fork while the process exits.
std::vector<std::mutex*>& registered_mutexes() {
  static auto& mutexes = *new std::vector<std::mutex*>;
  return mutexes;
}

/// Waits for one at a time with no other held, so the order in which threads nest them is free.
void lock_all(std::vector<std::mutex*>& mutexes) {
  while (!mutexes.empty()) {
    mutexes.front()->lock();
    const auto busy = std::find_if(mutexes.begin() + 1, mutexes.end(),
                                   [](std::mutex* mutex) { return !mutex->try_lock(); });
    if (busy == mutexes.end()) return;
    std::for_each(mutexes.begin(), busy, [](std::mutex* mutex) { mutex->unlock(); });
    std::iter_swap(mutexes.begin(), busy);
  }
}

void before_fork() {
  gate.lock();
  const int own = own_delays > 0 ? 1 : 0;
  for (int count = delaying_threads; count > own; count = delaying_threads) {
    wait_while(delaying_threads, count);
  }
  lock_all(registered_mutexes());
}

void after_fork() {
  for (std::mutex* const mutex : registered_mutexes()) mutex->unlock();
  gate.unlock();
}

[[maybe_unused]] const int kRegistration = pthread_atfork(before_fork, after_fork, [] {
  ++generation;
  after_fork();
});

}  // namespace

int process_generation() { return generation.load(std::memory_order_relaxed); }

bool hold_during_fork(std::mutex& mutex) {
  const std::scoped_lock lock(gate);
  registered_mutexes().push_back(&mutex);
  return true;
}

ForkDelay::ForkDelay() {
  if (own_delays++ > 0) return;
  const std::scoped_lock lock(gate);
  ++delaying_threads;
}

ForkDelay::~ForkDelay() {
  if (--own_delays > 0) return;
  --delaying_threads;
  if (gate.try_lock()) {
    gate.unlock();
  } else {
    wake_waiters(delaying_threads);
  }
}

bool ForkDelay::is_held() { return own_delays > 0; }

void ProcessMutex::lock() {
  const int here = process_generation();
  while (holder_.exchange(here, std::memory_order_acquire) == here) wait_while(holder_, here);
}

void ProcessMutex::unlock() {
  holder_.store(kFree, std::memory_order_release);
  wake_waiters(holder_);
}

}  // namespace adjoin
