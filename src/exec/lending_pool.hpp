// Objects that are costly to make and serve one thread at a time, such as a run's context.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace adjoin::exec {

/// Holds as many objects as were ever borrowed at once. Borrowing never waits for another borrower
/// and allocates only to make an object.
template <class T>
class LendingPool {
  struct Entry {
    std::unique_ptr<T> object;
    std::atomic<bool> is_lent = true;
    Entry* next = nullptr;
  };

 public:
  /// Gives its object back when it dies, which must be before the pool does.
  class Loan {
   public:
    explicit Loan(Entry& entry) : entry_(entry) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { entry_.is_lent.store(false, std::memory_order_release); }

    T& operator*() const { return *entry_.object; }
    T* operator->() const { return entry_.object.get(); }

   private:
    Entry& entry_;
  };

  LendingPool() = default;
  LendingPool(const LendingPool&) = delete;
  LendingPool& operator=(const LendingPool&) = delete;

  ~LendingPool() {
    for (Entry* entry = first_; entry != nullptr;) delete std::exchange(entry, entry->next);
  }

  /// Calls `make`, which returns a `std::unique_ptr<T>`, if every object is lent.
  template <class Make>
  Loan borrow(const Make& make) {
    for (Entry* entry = first_; entry != nullptr; entry = entry->next) {
      if (!entry->is_lent.exchange(true, std::memory_order_acquire)) return Loan(*entry);
    }
    auto* const entry = new Entry{.object = make(), .next = first_};
    while (!first_.compare_exchange_weak(entry->next, entry)) {
    }
    return Loan(*entry);
  }

 private:
  /// The list only grows, so it is safe to walk without a lock.
  std::atomic<Entry*> first_ = nullptr;
};

}  // namespace adjoin::exec
