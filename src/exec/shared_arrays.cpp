#include "exec/shared_arrays.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/array_access.hpp"
#include "exec/fork_safe_mutex.hpp"

namespace adjoin::exec {
namespace {

struct Registry {
  struct Entry {
    std::vector<std::weak_ptr<const void>> arrays;
    std::shared_ptr<const void> note;
  };

  /// Never destroyed, because another thread may be compiling when the process exits.
  static Registry& instance() {
    static Registry& registry = *new Registry;
    return registry;
  }

  std::mutex& mutex = fork_safe_mutex<Registry>();
  std::unordered_map<std::string, Entry> entries;
  /// Dead entries go whenever the map has doubled.
  std::size_t sweep_size = 0;
};

std::optional<Registry::Entry> entry_for(const std::string& key) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.entries.find(key);
  return found == registry.entries.end() ? std::nullopt : std::optional(found->second);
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
  registry.entries[key] = std::move(entry);
  if (registry.entries.size() < registry.sweep_size) return;
  std::erase_if(registry.entries, [](const auto& known) {
    return std::ranges::any_of(known.second.arrays, &std::weak_ptr<const void>::expired);
  });
  registry.sweep_size = 2 * (registry.entries.size() + 1);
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
