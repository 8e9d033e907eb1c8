// Compiled kernels, kept between processes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace adjoin {

/// A map from text to bytes in a folder that is private to its user, since it holds machine code.
/// It is only ever an optimisation: a folder that is missing, corrupt, full, read-only or open to
/// other users gives misses, never errors. Threads and processes may share it.
class DiskCache {
 public:
  static constexpr std::int64_t kUsualCapacity = std::int64_t{512} << 20;

  /// In `$ADJOIN_CACHE_DIR`, else `$XDG_CACHE_HOME/adjoin`, else `~/.cache/adjoin`.
  /// An empty `ADJOIN_CACHE_DIR` turns the cache off. `$ADJOIN_CACHE_MEGABYTES` is the capacity;
  /// throws ArgumentError unless that is a whole number.
  static DiskCache from_environment();

  /// An empty `folder` gives a cache that keeps nothing. To stay within `capacity_bytes`, storing
  /// evicts the entries that were used longest ago.
  explicit DiskCache(std::string folder, std::int64_t capacity_bytes = kUsualCapacity);

  /// `key` must hold all that the bytes depend on, other than the library's version.
  std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view bytes) const;

 private:
  std::string folder_;
  std::int64_t capacity_bytes_;
};

}  // namespace adjoin
