// Arrays within a few large buffers. A driver allocates slowly, and may allow only 4,096 buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

namespace adjoin::gpu {

/// Thread-safe, and must outlive its memory. Runs are synchronous, so memory is idle by the time
/// that it comes back.
class Heap {
 public:
  /// One of the driver's buffers. Where a driver has no addresses, any will do that are multiples
  /// of kAlignment, are not 0, and keep the blocks apart.
  struct Block {
    virtual ~Block() = default;

    std::uint64_t address = 0;
    std::int64_t bytes = 0;
  };

  struct Location {
    const Block* block = nullptr;
    std::int64_t offset = 0;
  };

  /// Gives null if the device has no room.
  using BlockMaker = std::function<std::unique_ptr<Block>(std::int64_t bytes)>;

  static constexpr std::int64_t kAlignment = 256;

  /// Smaller requests share blocks of `block_bytes`. Empty blocks are kept up to `idle_limit`
  /// bytes.
  Heap(BlockMaker make_block, std::int64_t block_bytes, std::int64_t idle_limit)
      : make_block_(std::move(make_block)), block_bytes_(block_bytes), idle_limit_(idle_limit) {}

  /// Null if there is no room.
  std::shared_ptr<void> allocate(std::int64_t bytes);
  /// Throws ArgumentError unless `bytes` bytes from `address` lie within one allocation.
  Location locate(const void* address, std::int64_t bytes) const;

 private:
  /// Sizes and addresses, so that the best fit comes first.
  using Gaps = std::set<std::pair<std::int64_t, std::uint64_t>>;

  struct Span {
    std::shared_ptr<Block> block;
    std::int64_t bytes = 0;
    /// Held while the span is in use, so that giving it back cannot fail.
    Gaps::node_type gap;

    bool is_whole() const { return bytes == block->bytes; }
  };

  using Spans = std::map<std::uint64_t, Span>;

  std::uint64_t take(std::int64_t bytes);
  void add_gap(std::uint64_t address, std::int64_t bytes, std::shared_ptr<Block> block);
  void give_back(std::uint64_t address);
  void release_idle();

  BlockMaker make_block_;
  std::int64_t block_bytes_;
  std::int64_t idle_limit_;
  mutable std::mutex mutex_;
  /// They cover every block.
  Spans spans_;
  Gaps gaps_;
  std::int64_t idle_bytes_ = 0;
};

}  // namespace adjoin::gpu
