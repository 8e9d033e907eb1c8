#include "exec/shared_arrays.hpp"

#include <algorithm>
#include <mutex>

#include "base/array_access.hpp"
#include "base/fork.hpp"
#include "base/swept_map.hpp"

namespace adjoin::exec {
namespace {

struct Registry {
  struct Entry {
    std::vector<std::weak_ptr<const void>> arrays;
    std::shared_ptr<const void> note;

    bool expired() const {
      return std::ranges::any_of(arrays, &std::weak_ptr<const void>::expired);
    }
  };

  /// Never destroyed, because another thread may be compiling when the process exits.
  static Registry& instance() {
    static Registry& registry = *new Registry;
    return registry;
  }

  std::mutex& mutex = fork_safe_mutex<Registry>();
  SweptMap<std::string, Entry> entries;
};

std::optional<Registry::Entry> entry_for(const std::string& key) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  const Registry::Entry* const found = registry.entries.find(key);
  return found == nullptr ? std::nullopt : std::optional(*found);
}

}  // namespace

std::optional<SharedArrays> find_shared(const std::string& key) {
  const std::optional<Registry::Entry> entry = entry_for(key);
  if (!entry) return std::nullopt;
  SharedArrays shared{{}, entry->note};
  for (const auto& handle : entry->arrays) {
    std::optional<Array> array = ArrayAccess::watched(handle);
    if (!array) return std::nullopt;
    shared.arrays.push_back(*std::move(array));
  }
  return shared;
}

void share(const std::string& key, const SharedArrays& made) {
  Registry::Entry entry{{}, made.note};
  for (const Array& array : made.arrays) entry.arrays.push_back(ArrayAccess::watch(array));
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.entries.set(key, std::move(entry));
}

std::optional<std::string> identity_of(const Array& array) {
  const std::uint64_t stamp = ArrayAccess::stamp_of(array);
  return stamp == 0 ? std::nullopt : std::optional(" #" + std::to_string(stamp));
}

Array shared_copy(const Array& array, Device device, const std::function<Array()>& copy) {
  const std::optional<std::string> identity = identity_of(array);
  if (!identity) return copy();
  const std::string key = "copy on " + to_string(device) + *identity;
  if (const std::optional<SharedArrays> known = find_shared(key)) return known->arrays.front();
  Array made = copy();
  share(key, {{made}});
  return made;
}

}  // namespace adjoin::exec
