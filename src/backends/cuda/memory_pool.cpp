#include "backends/cuda/memory_pool.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "base/integers.hpp"

namespace adjoin::cuda {
namespace {

/// Eight sizes to each doubling, so that similar requests share blocks. The step is bounded, so
/// that rounding never decides whether a large array fits.
int64_t block_size(int64_t bytes) {
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  return round_up(std::max<int64_t>(bytes, 1), std::clamp<int64_t>(eighth, 512, 32 << 20));
}

}  // namespace

std::shared_ptr<void> MemoryPool::allocate(int64_t bytes) {
  /// Holds the map's own node, so that giving a block back cannot fail.
  struct Loan {
    std::shared_ptr<MemoryPool> pool;
    Blocks::node_type block;

    ~Loan() {
      if (block) pool->give_back(std::move(block));
    }
  };

  gpu::refuse_if_forked("cuda");
  const int64_t size = block_size(bytes);
  const auto loan = std::make_shared<Loan>();
  loan->pool = shared_from_this();
  loan->block = take(size);
  if (!loan->block) loan->block = allocate_block(size);
  return {loan, loan->block.mapped().get()};
}

MemoryPool::Blocks::node_type MemoryPool::take(int64_t size) {
  const std::scoped_lock lock(mutex_);
  // The latest to return, so that a run's arrays tend to have the last run's addresses.
  const auto [first, end] = idle_.equal_range(size);
  Blocks::node_type block = first == end ? Blocks::node_type() : idle_.extract(std::prev(end));
  if (block) idle_bytes_ -= size;
  return block;
}

MemoryPool::Blocks::node_type MemoryPool::allocate_block(int64_t size) {
  const CurrentContext current(context_);
  void* address = nullptr;
  Status status = driver().allocate(&address, size);
  if (status == kOutOfMemory) {
    release_idle();
    status = driver().allocate(&address, size);
  }
  if (status == kOutOfMemory) fail<MemoryError>("cuda: the GPU has no room for {} bytes", size);
  check(status, "allocate memory");
  Blocks one;
  return one.extract(one.emplace(size, Owned<void*>(address, {context_, driver().free})));
}

void MemoryPool::give_back(Blocks::node_type block) {
  // In a fork the mutex may be held for ever.
  if (block.key() > idle_limit_ || gpu::is_forked()) return;
  // Starting afresh makes room for the sizes now in use. The blocks are freed outside the lock.
  Blocks stale;
  const std::scoped_lock lock(mutex_);
  if (idle_bytes_ + block.key() > idle_limit_) {
    stale.swap(idle_);
    idle_bytes_ = 0;
  }
  idle_bytes_ += block.key();
  idle_.insert(std::move(block));
}

void MemoryPool::release_idle() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace adjoin::cuda
