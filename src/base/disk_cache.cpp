// An entry is the file FOLDER/SHARD/HASH, which holds a checksum of the value, the whole key, and
// the value. Each shard has an equal share of the capacity, so a store lists one small folder.
#include "base/disk_cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "adjoin/error.hpp"
#include "adjoin/version.hpp"
#include "base/files.hpp"

namespace adjoin {
namespace {

constexpr std::int64_t kShards = 64;
constexpr std::size_t kChecksumLength = 16;

/// 64-bit FNV-1a.
std::uint64_t hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

std::string checksum_of(std::string_view bytes) { return fmt::format("{:016x}", hash_of(bytes)); }

struct Entry {
  /// The caller's key, with the library's version and a length that marks where it ends.
  std::string key;
  std::string shard;
  std::string path;
};

Entry entry_for(const std::string& folder, std::string_view key) {
  Entry entry{.key = fmt::format(" adjoin {} {}\n{}", version(), key.size(), key)};
  const std::uint64_t hash = hash_of(entry.key);
  // A key's last bytes reach few bits of the hash; the multiplication spreads them upward.
  entry.shard = fmt::format("{}/{:02}", folder, ((hash * 0x9e3779b97f4a7c15) >> 48) % kShards);
  entry.path = fmt::format("{}/{:016x}", entry.shard, hash);
  return entry;
}

/// Whether `folder` is this user's, and no other user can put anything in it.
bool is_private(const std::string& folder) {
  struct stat status{};
  return ::stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Creates `folder` and its parents where they are missing, and tells whether it is private.
bool make_private(const std::string& folder) {
  if (is_private(folder)) return true;
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    ::mkdir(folder.substr(0, end).c_str(), S_IRWXU);
  }
  return is_private(folder);
}

/// Removes the files of `shard` that were used longest ago, until the rest fit in `bytes`.
void trim(const std::string& shard, std::int64_t bytes) {
  struct Listed {
    std::pair<std::int64_t, std::int64_t> last_use;
    std::int64_t size;
    std::string name;
  };
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(shard.c_str()), ::closedir);
  if (!listing) return;
  const int folder = ::dirfd(listing.get());

  std::vector<Listed> files;
  while (const dirent* item = ::readdir(listing.get())) {
    const std::string name = item->d_name;
    const bool is_ours = name.size() == kChecksumLength || name.starts_with(".adjoin-");
    struct stat status{};
    if (is_ours && ::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, status.st_size, name});
    }
  }
  std::sort(files.begin(), files.end(),
            [](const Listed& a, const Listed& b) { return a.last_use > b.last_use; });
  for (const Listed& file : files) {
    bytes -= file.size;
    if (bytes < 0) ::unlinkat(folder, file.name.c_str(), 0);
  }
}

}  // namespace

DiskCache DiskCache::from_environment() {
  if (const char* folder = std::getenv("ADJOIN_CACHE_DIR")) return DiskCache(folder);
  for (const auto& [variable, suffix] :
       {std::pair{"XDG_CACHE_HOME", "/adjoin"}, std::pair{"HOME", "/.cache/adjoin"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && base[0] == '/') return DiskCache(std::string(base) + suffix);
  }
  return DiskCache("");
}

DiskCache::DiskCache(std::string folder, std::int64_t capacity_bytes)
    : folder_(std::move(folder)), capacity_bytes_(capacity_bytes) {}

std::optional<std::string> DiskCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const Entry entry = entry_for(folder_, key);
  if (!is_private(folder_) || !is_private(entry.shard)) return std::nullopt;
  // Marks the entry as just used. A read-only folder refuses, and is still good to read.
  ::utimensat(AT_FDCWD, entry.path.c_str(), nullptr, 0);
  // The first exception of a process takes milliseconds, and a miss is no exceptional thing.
  if (::access(entry.path.c_str(), R_OK) != 0) return std::nullopt;

  std::string contents;
  try {
    const InputFile file(entry.path);
    if (file.size() > capacity_bytes_ / kShards) return std::nullopt;
    contents.resize(file.size());
    file.read(0, file.size(), contents.data());
  } catch (const FileError&) {
    return std::nullopt;
  }
  const std::size_t header_length = kChecksumLength + entry.key.size();
  if (contents.size() < header_length) return std::nullopt;
  std::string value = contents.substr(header_length);
  if (!contents.starts_with(checksum_of(value) + entry.key)) return std::nullopt;
  return value;
}

void DiskCache::store(std::string_view key, std::string_view bytes) const {
  if (folder_.empty()) return;
  const Entry entry = entry_for(folder_, key);
  const auto size = static_cast<std::int64_t>(kChecksumLength + entry.key.size() + bytes.size());
  const std::int64_t room = (capacity_bytes_ / kShards) - size;
  if (room < 0 || !make_private(folder_) || !make_private(entry.shard)) return;
  trim(entry.shard, room);
  try {
    replace_file(entry.path, {checksum_of(bytes), entry.key, bytes});
  } catch (const FileError&) {  // NOLINT(bugprone-empty-catch): the next load is a miss.
  }
}

}  // namespace adjoin
