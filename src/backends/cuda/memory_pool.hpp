// Device memory, kept for reuse: the driver's allocator takes longer than most runs.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "backends/cuda/driver.hpp"

namespace adjoin::cuda {

/// Thread-safe. Runs are synchronous, so a block is idle by the time that it comes back.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  /// Idle blocks beyond `idle_limit` bytes go back to the driver.
  MemoryPool(ContextHandle context, std::int64_t idle_limit)
      : context_(context), idle_limit_(idle_limit) {}

  /// Aligned to 256 bytes, and never null. It keeps the pool alive. Throws MemoryError.
  std::shared_ptr<void> allocate(std::int64_t bytes);

 private:
  using Blocks = std::multimap<std::int64_t, Owned<void*>>;

  Blocks::node_type take(std::int64_t size);
  Blocks::node_type allocate_block(std::int64_t size);
  void give_back(Blocks::node_type block);
  void release_idle();

  ContextHandle context_;
  std::int64_t idle_limit_;
  std::mutex mutex_;
  Blocks idle_;
  std::int64_t idle_bytes_ = 0;
};

}  // namespace adjoin::cuda
