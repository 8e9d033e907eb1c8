// A map for caches that keep nothing alive.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>

namespace adjoin {

/// An `Entry` has `expired()`, as a weak pointer does. Expired ones go whenever the map has
/// doubled, so `find` may still give one.
template <class Key, class Entry>
class SweptMap {
 public:
  /// Null if there is none. Valid until the next `set`.
  const Entry* find(const Key& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : &found->second;
  }

  void set(const Key& key, Entry entry) {
    entries_[key] = std::move(entry);
    if (entries_.size() < sweep_size_) return;
    std::erase_if(entries_, [](const auto& known) { return known.second.expired(); });
    sweep_size_ = 2 * (entries_.size() + 1);
  }

 private:
  std::unordered_map<Key, Entry> entries_;
  std::size_t sweep_size_ = 0;
};

}  // namespace adjoin
