#include "exec/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.hpp"
#include "base/integers.hpp"

namespace adjoin::exec {
namespace {

/// Processors fetch cache lines in pairs, so this keeps one thread's writes off another's data.
constexpr std::size_t kSeparation = 128;
/// Long enough to bridge serial steps and back-to-back runs, since waking costs tens of
/// microseconds.
constexpr std::chrono::microseconds kSpinTime(300);
/// A share is claimed in about this many pieces, which bounds how long one thread finishes alone.
constexpr int64_t kPiecesPerShare = 32;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Whether `is_ready` came to hold within kSpinTime.
template <class Predicate>
bool spin_until(const Predicate& is_ready) {
  const auto poll = [&] {
    for (int i = 0; i < 64; ++i) {
      if (is_ready()) return true;
      relax();
    }
    return false;
  };
  if (poll()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (poll()) return true;
  }
  return false;
}

}  // namespace

/// The workers of one process. The caller opens a loop, works until every task is claimed, closes
/// the loop and waits for those inside to leave. So it never waits for a worker that is asleep or
/// has lost its core before joining.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    is_stopping_ = true;
    wake_sleepers();
    for (std::thread& worker : workers_) worker.join();
  }

  bool is_of_this_process() const { return generation_ == process_generation(); }

  bool try_run(const Loop& loop) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!has_started_) start_workers();
    deal(loop);
    gate_ += kPhase;
    if (sleepers_ > 0) wake_sleepers();
    work(0);
    gate_ += kPhase;
    const auto all_have_left = [&] { return gate_ % kPhase == 0; };
    if (!spin_until(all_have_left)) {
      while (!all_have_left()) std::this_thread::yield();
    }
    is_busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  struct alignas(kSeparation) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  /// The gate is `phase * kPhase + workers inside`. A loop is open while the phase is odd.
  static constexpr std::uint64_t kPhase = 1 << 16;
  static bool is_open(std::uint64_t phase) { return phase % 2 == 1; }

  void start_workers() {
    has_started_ = true;
    try {
      for (int thread = 1; thread < shares_.size(); ++thread) {
        workers_.emplace_back([this, thread] { serve(thread); });
      }
    } catch (const std::exception&) {
      return;  // The system gives no more threads. Those that exist take over the other shares.
    }
  }

  void deal(const Loop& loop) {
    const auto threads = static_cast<int64_t>(shares_.size());
    loop_ = loop;
    piece_ = std::max<int64_t>(1, loop.tasks / (threads * kPiecesPerShare));
    int64_t begin = 0;
    for (int64_t thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(begin, std::memory_order_relaxed);
      begin += divide_up(loop.tasks - begin, threads - thread);
      shares_[thread].end = begin;
    }
  }

  void work(int thread) {
    const Loop loop = loop_;
    const int64_t piece = piece_;
    for (std::size_t distance = 0; distance < shares_.size(); ++distance) {
      Share& share = shares_[(thread + distance) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t begin = share.next.fetch_add(piece, std::memory_order_relaxed);
        if (begin >= share.end) break;
        loop.call(loop.closure, thread, begin, std::min(begin + piece, share.end));
      }
    }
  }

  void serve(int thread) {
    std::uint64_t seen = 0;
    while (true) {
      const auto has_news = [&] { return gate_ / kPhase != seen || is_stopping_; };
      if (!spin_until(has_news)) {
        std::unique_lock lock(sleep_mutex_);
        ++sleepers_;
        alarm_.wait(lock, has_news);
        --sleepers_;
      }
      if (is_stopping_) return;
      seen = gate_ / kPhase;
      if (!is_open(seen)) continue;
      seen = gate_++ / kPhase;
      if (is_open(seen)) work(thread);
      --gate_;
    }
  }

  void wake_sleepers() {
    // A worker holds the mutex from its last look at the gate until it sleeps.
    sleep_mutex_.lock();
    sleep_mutex_.unlock();
    alarm_.notify_all();
  }

  // What a worker reads on joining a loop shares one cache line.
  alignas(kSeparation) std::atomic<std::uint64_t> gate_ = 0;
  Loop loop_;
  int64_t piece_ = 1;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> is_stopping_ = false;

  alignas(kSeparation) std::vector<Share> shares_;
  int generation_ = process_generation();

  alignas(kSeparation) std::atomic<bool> is_busy_ = false;
  bool has_started_ = false;
  std::vector<std::thread> workers_;
  std::mutex sleep_mutex_;
  std::condition_variable alarm_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() {
  const Crew* const crew = crew_;
  if (crew != nullptr && crew->is_of_this_process()) delete crew;
}

std::shared_ptr<ThreadPool> ThreadPool::shared(int threads) {
  static std::map<int, std::weak_ptr<ThreadPool>> pools;
  const std::scoped_lock lock(fork_safe_mutex<ThreadPool>());
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

bool ThreadPool::try_in_parallel(const Loop& loop) {
  Crew* crew = crew_;
  if (crew == nullptr || !crew->is_of_this_process()) {
    auto fresh = std::make_unique<Crew>(threads_);
    if (crew_.compare_exchange_strong(crew, fresh.get())) crew = fresh.release();
  }
  return crew->try_run(loop);
}

}  // namespace adjoin::exec
