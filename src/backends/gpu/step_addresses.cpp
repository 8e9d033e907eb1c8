#include "backends/gpu/step_addresses.hpp"

#include <algorithm>

#include "exec/entry_bytes.hpp"

namespace adjoin::gpu {

StepAddresses::StepAddresses(exec::Runtime& runtime, const exec::Plan& plan, std::int64_t alignment,
                             void* fault, Check check)
    : runtime_(runtime),
      plan_(plan),
      alignment_(alignment),
      check_(std::move(check)),
      entries_(plan.table_size()) {
  std::vector<std::int64_t> bounds = {0};
  for (const std::int64_t cut : plan.arena_cuts) {
    if (cut < plan.arena_bytes) bounds.push_back(cut);
  }
  bounds.push_back(plan.arena_bytes);
  for (std::size_t i = 1; i < bounds.size(); ++i) {
    arena_.push_back(runtime.allocate(bounds[i] - bounds[i - 1]));
  }
  const auto address_at = [&](std::int64_t offset) {
    const auto piece = std::upper_bound(bounds.begin(), bounds.end() - 1, offset) - 1;
    return static_cast<std::byte*>(arena_[piece - bounds.begin()].get()) + (offset - *piece);
  };

  for (const exec::Step& step : plan.steps) {
    firsts_.push_back(addresses_.size());
    for (const exec::Slot& slot : step.buffers) {
      const bool is_entry = slot.space == exec::Slot::Space::Table;
      if (is_entry) entries_[slot.position].uses.push_back(addresses_.size());
      addresses_.push_back(is_entry ? nullptr : address_at(slot.position));
    }
    addresses_.push_back(fault);
  }
}

void StepAddresses::bind(std::span<void* const> table) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    Entry& entry = entries_[i];
    void* address = table[i];
    if (reinterpret_cast<std::uintptr_t>(address) % alignment_ != 0) {
      if (!entry.aligned_copy) entry.aligned_copy = runtime_.allocate(exec::entry_bytes(plan_, i));
      address = entry.aligned_copy.get();
      // An output too may have contents to begin with: see exec::Donation.
      runtime_.copy(address, table[i], exec::entry_bytes(plan_, i));
    }
    if (address == entry.address) continue;
    const std::int64_t bytes = exec::entry_bytes(plan_, i);
    if (check_ && bytes > 0) check_(address, bytes);
    entry.address = address;
    for (const std::size_t use : entry.uses) addresses_[use] = address;
    ++version_;
  }
}

void StepAddresses::return_outputs(std::span<void* const> table) {
  for (std::size_t i = plan_.first_output(); i < table.size(); ++i) {
    if (entries_[i].address != table[i])
      runtime_.copy(table[i], entries_[i].address, exec::entry_bytes(plan_, i));
  }
}

}  // namespace adjoin::gpu
