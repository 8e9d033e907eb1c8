#include "backends/gpu/heap.hpp"

#include <algorithm>

#include "backends/gpu/fork.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"

namespace adjoin::gpu {

std::shared_ptr<void> Heap::allocate(int64_t bytes) {
  const std::uint64_t address = take(round_up(std::max<int64_t>(bytes, 1), kAlignment));
  if (address == 0) return nullptr;
  return {reinterpret_cast<void*>(address), [this, address](void*) { give_back(address); }};
}

Heap::Location Heap::locate(const void* address, int64_t bytes) const {
  const auto number = reinterpret_cast<std::uint64_t>(address);
  const std::scoped_lock lock(mutex_);
  if (const auto next = spans_.upper_bound(number); next != spans_.begin()) {
    const auto& [start, span] = *std::prev(next);
    if (span.gap && bytes <= span.bytes && number - start <= span.bytes - bytes) {
      return {span.block.get(), static_cast<int64_t>(number - span.block->address)};
    }
  }
  fail<ArgumentError>("expected memory that Adjoin allocated on the device, got {} bytes at {:#x}",
                      bytes, number);
}

std::uint64_t Heap::take(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  auto gap = gaps_.lower_bound({bytes, 0});
  // A small array in a huge block would keep all of it from the driver.
  const int64_t usual = std::max(bytes, block_bytes_);
  if (gap == gaps_.end() || gap->first / 2 > usual) {
    std::shared_ptr<Block> block = make_block_(usual);
    if (!block) {
      release_idle();
      block = make_block_(bytes);
    }
    if (block) {
      add_gap(block->address, block->bytes, block);
      idle_bytes_ += block->bytes;
    }
    gap = gaps_.lower_bound({bytes, 0});
    if (gap == gaps_.end()) return 0;
  }

  const std::uint64_t address = gap->second;
  Span& span = spans_.at(address);
  if (span.bytes > bytes) add_gap(address + bytes, span.bytes - bytes, span.block);
  if (span.is_whole()) idle_bytes_ -= span.bytes;
  span.bytes = bytes;
  span.gap = gaps_.extract(gap);
  return address;
}

void Heap::add_gap(std::uint64_t address, int64_t bytes, std::shared_ptr<Block> block) {
  // Both nodes are made before either is filed, so that a failure changes nothing.
  Gaps gap = {{bytes, address}};
  spans_.emplace(address, Span{std::move(block), bytes});
  gaps_.merge(gap);
}

void Heap::give_back(std::uint64_t address) {
  // The mutex may be held for ever there.
  if (is_forked()) return;
  const std::scoped_lock lock(mutex_);
  auto span = spans_.find(address);
  Gaps::node_type gap = std::move(span->second.gap);
  const auto can_join = [&](Spans::iterator other) {
    return other->second.block == span->second.block &&
           gaps_.erase({other->second.bytes, other->first}) > 0;
  };
  if (const auto next = std::next(span); next != spans_.end() && can_join(next)) {
    span->second.bytes += next->second.bytes;
    spans_.erase(next);
  }
  if (span != spans_.begin() && can_join(std::prev(span))) {
    std::prev(span)->second.bytes += span->second.bytes;
    span = std::prev(spans_.erase(span));
  }

  const int64_t bytes = span->second.bytes;
  if (span->second.is_whole()) {
    if (bytes > idle_limit_) {
      spans_.erase(span);
      return;
    }
    // Starting afresh makes room for the sizes now in use.
    if (idle_bytes_ + bytes > idle_limit_) release_idle();
    idle_bytes_ += bytes;
  }
  gap.value() = {bytes, span->first};
  gaps_.insert(std::move(gap));
}

void Heap::release_idle() {
  std::erase_if(gaps_, [&](const auto& gap) {
    return spans_.at(gap.second).is_whole() && spans_.erase(gap.second) > 0;
  });
  idle_bytes_ = 0;
}

}  // namespace adjoin::gpu
