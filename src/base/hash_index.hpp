// Finding the items of a list by their hashes, as interning does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace adjoin {

/// One flat array of the items' numbers, since a standard map would allocate for each.
class HashIndex {
 public:
  /// The item with this hash that `matches`, if there is one.
  template <class Matches>
  std::optional<std::uint32_t> find(std::size_t hash, const Matches& matches) const {
    if (slots_.empty()) return std::nullopt;
    const std::uint32_t key = key_of(hash);
    for (std::size_t at = wrapped(key); slots_[at].id != kVacant; at = wrapped(at + 1)) {
      if (slots_[at].key == key && matches(slots_[at].id)) return slots_[at].id;
    }
    return std::nullopt;
  }

  void insert(std::size_t hash, std::uint32_t id) {
    if (2 * ++count_ > slots_.size()) {
      const std::size_t size = std::max(kFewestSlots, 4 * slots_.size());
      for (const Slot slot : std::exchange(slots_, std::vector<Slot>(size))) {
        if (slot.id != kVacant) place(slot);
      }
    }
    place({key_of(hash), id});
  }

 private:
  static constexpr std::uint32_t kVacant = std::numeric_limits<std::uint32_t>::max();
  static constexpr std::size_t kFewestSlots = 16;

  struct Slot {
    std::uint32_t key = 0;
    std::uint32_t id = kVacant;
  };

  static std::uint32_t key_of(std::size_t hash) {
    return static_cast<std::uint32_t>(hash ^ (hash >> 32U));
  }

  std::size_t wrapped(std::size_t position) const { return position & (slots_.size() - 1); }

  void place(Slot slot) {
    std::size_t at = wrapped(slot.key);
    while (slots_[at].id != kVacant) at = wrapped(at + 1);
    slots_[at] = slot;
  }

  /// A power of two in size, and at most half full.
  std::vector<Slot> slots_;
  std::size_t count_ = 0;
};

}  // namespace adjoin
