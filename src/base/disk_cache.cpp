// An entry is the file FOLDER/kernels/HASH, which holds a checksum of the value, the whole key, and
// the value. Beside the entries is a tally with one byte for each block that they take. Processes
// append to it without a lock, and list the folder only when its length passes the capacity.
#include "base/disk_cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "adjoin/version.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"

namespace adjoin {
namespace {

constexpr const char* kEntriesName = "kernels";
constexpr const char* kTallyName = "tally";
constexpr int64_t kBlockBytes = 4096;
constexpr std::size_t kChecksumLength = 16;
/// Eviction frees this part of the capacity, and no entry is larger.
constexpr int64_t kSlackDivisor = 4;
/// Without O_NONBLOCK, opening a named pipe would wait for its other end.
constexpr int kWaryFlags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
constexpr mode_t kFileMode = S_IRUSR | S_IWUSR;

/// 64-bit FNV-1a.
std::string checksum_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

/// With the library's version, and a length that marks where it ends.
std::string whole_key(std::string_view key) {
  return fmt::format(" adjoin {} {}\n{}", version(), key.size(), key);
}

/// The size of an open file of this `type`, if it is this user's and no other can write to it.
std::optional<int64_t> trusted_size(const Descriptor& file, mode_t type) {
  struct stat status{};
  const bool is_trusted = ::fstat(file.number(), &status) == 0 &&
                          (status.st_mode & S_IFMT) == type && status.st_uid == ::geteuid() &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_trusted ? std::optional(status.st_size) : std::nullopt;
}

/// Whoever opens the last finds out whether that worked.
void make_private_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    ::mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

/// The folder of entries. All goes through its descriptor, so it cannot be swapped once checked.
class Entries {
 public:
  /// The user may have made `folder` a link, but nothing in it.
  Entries(const std::string& folder, bool creates) : folder_(open_within(folder, creates)) {}

  bool is_trusted() const { return trusted_size(folder_, S_IFDIR).has_value(); }

  std::optional<std::string> read(const std::string& name, int64_t most_bytes) const {
    const Descriptor file(::openat(folder_.number(), name.c_str(), O_RDONLY | kWaryFlags));
    const std::optional<int64_t> size = trusted_size(file, S_IFREG);
    if (!size || *size > most_bytes) return std::nullopt;
    std::string contents(*size, '\0');
    if (::read(file.number(), contents.data(), contents.size()) != *size) return std::nullopt;
    // Marks the entry as just used. A read-only disk refuses, and is still good to read.
    ::futimens(file.number(), nullptr);
    return contents;
  }

  /// Readers see the old entry or all of the new one.
  void write(const std::string& name, std::string_view contents) const {
    static constinit std::atomic<std::uint64_t> counter = 0;
    const std::string temporary = fmt::format("{}.{}-{}.tmp", name, ::getpid(), counter++);
    const int folder = folder_.number();
    const Descriptor file(
        ::openat(folder, temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | kWaryFlags, kFileMode));
    if (file.number() < 0) return;
    if (!write_whole(file, contents) ||
        ::renameat(folder, temporary.c_str(), folder, name.c_str()) != 0) {
      ::unlinkat(folder, temporary.c_str(), 0);
    }
  }

  /// Counts `blocks` more, after evicting if they would pass `capacity`. False if it cannot count.
  bool make_room(int64_t blocks, int64_t capacity) const {
    const Descriptor tally(::openat(folder_.number(), kTallyName,
                                    O_WRONLY | O_APPEND | O_CREAT | kWaryFlags, kFileMode));
    const std::optional<int64_t> counted = trusted_size(tally, S_IFREG);
    if (!counted) {
      ::unlinkat(folder_.number(), kTallyName, 0);  // The next store makes a sound one.
      return false;
    }
    // An empty tally may have been lost. What others store during the listing is counted twice,
    // which only brings the next one forward.
    if (*counted == 0 || *counted + blocks > capacity) {
      if (::ftruncate(tally.number(), 0) != 0) return false;
      const int64_t room = *counted == 0 ? capacity : capacity - (capacity / kSlackDivisor);
      blocks += evict_beyond(room - blocks);
    }
    return write_whole(tally, std::string(blocks, '.'));
  }

 private:
  static int open_within(const std::string& folder, bool creates) {
    if (creates && ::access(folder.c_str(), F_OK) != 0) make_private_folders(folder);
    const Descriptor outer(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!trusted_size(outer, S_IFDIR)) return -1;
    if (creates) ::mkdirat(outer.number(), kEntriesName, S_IRWXU);
    return ::openat(outer.number(), kEntriesName, O_RDONLY | O_DIRECTORY | kWaryFlags);
  }

  /// A write to a regular file falls short only when there is no room.
  static bool write_whole(const Descriptor& file, std::string_view bytes) {
    return ::write(file.number(), bytes.data(), bytes.size()) == std::ssize(bytes);
  }

  /// Keeps the entries used last that fit in `room` blocks, and returns how many those take.
  int64_t evict_beyond(int64_t room) const {
    struct Listed {
      std::pair<int64_t, int64_t> last_use;
      int64_t blocks;
      std::string name;
    };
    const int folder = folder_.number();
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        ::fdopendir(::openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), ::closedir);
    if (!listing) return room;

    std::vector<Listed> files;
    while (const dirent* item = ::readdir(listing.get())) {
      const std::string name = item->d_name;
      // This takes in the temporaries of a process that was killed.
      const std::size_t digits = std::min(name.find_first_not_of("0123456789abcdef"), name.size());
      const bool is_ours =
          digits == kChecksumLength && (digits == name.size() || name.ends_with(".tmp"));
      struct stat status{};
      if (!is_ours || ::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                       std::max<int64_t>(divide_up(status.st_size, kBlockBytes), 1),
                       name});
    }
    std::sort(files.begin(), files.end(),
              [](const Listed& a, const Listed& b) { return a.last_use > b.last_use; });
    int64_t kept = 0;
    for (const Listed& file : files) {
      if (kept + file.blocks <= room) {
        kept += file.blocks;
      } else {
        ::unlinkat(folder, file.name.c_str(), 0);
      }
    }
    return kept;
  }

  Descriptor folder_;
};

int64_t capacity_from_environment() {
  const char* const setting = std::getenv("ADJOIN_CACHE_MEGABYTES");
  if (setting == nullptr || *setting == '\0') return DiskCache::kUsualCapacity;
  const std::string_view text = setting;
  std::uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(setting, setting + text.size(), megabytes);
  if (error != std::errc() || *end != '\0') {
    fail<ArgumentError>("ADJOIN_CACHE_MEGABYTES: expected a whole number, got {:?}", text);
  }
  return int64_t{megabytes} << 20;
}

std::string folder_from_environment() {
  if (const char* folder = std::getenv("ADJOIN_CACHE_DIR")) return folder;
  for (const auto& [variable, suffix] :
       {std::pair{"XDG_CACHE_HOME", "/adjoin"}, std::pair{"HOME", "/.cache/adjoin"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && base[0] == '/') return std::string(base) + suffix;
  }
  return {};
}

}  // namespace

DiskCache DiskCache::from_environment() {
  return DiskCache(folder_from_environment(), capacity_from_environment());
}

DiskCache::DiskCache(std::string folder, int64_t capacity_bytes)
    : folder_(std::move(folder)), capacity_bytes_(capacity_bytes) {}

std::optional<std::string> DiskCache::load(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const Entries entries(folder_, false);
  if (!entries.is_trusted()) return std::nullopt;
  const std::string whole = whole_key(key);
  const auto contents = entries.read(checksum_of(whole), capacity_bytes_ / kSlackDivisor);
  const std::size_t header_length = kChecksumLength + whole.size();
  if (!contents || contents->size() < header_length) return std::nullopt;
  std::string value = contents->substr(header_length);
  if (!contents->starts_with(checksum_of(value) + whole)) return std::nullopt;
  return value;
}

void DiskCache::store(std::string_view key, std::string_view bytes) const {
  if (folder_.empty()) return;
  const std::string whole = whole_key(key);
  const std::string contents = (checksum_of(bytes) + whole).append(bytes);
  const int64_t blocks = divide_up(std::ssize(contents), kBlockBytes);
  const int64_t capacity = capacity_bytes_ / kBlockBytes;
  if (blocks > capacity / kSlackDivisor) return;
  const Entries entries(folder_, true);
  if (entries.is_trusted() && entries.make_room(blocks, capacity)) {
    entries.write(checksum_of(whole), contents);
  }
}

}  // namespace adjoin
