// The disk cache gives what was stored or nothing, whatever has become of its folder.
#include "base/disk_cache.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "adjoin/error.hpp"
#include "support/folders.hpp"
#include "support/processes.hpp"

namespace adjoin::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr uid_t kNobody = 65534;

class Cache : public FolderTest {
 protected:
  std::vector<fs::path> entries() const {
    std::vector<fs::path> found = files();
    std::erase_if(found, [](const fs::path& file) { return file.filename().string().size() < 16; });
    return found;
  }

  std::uintmax_t stored_bytes() const {
    std::uintmax_t total = 0;
    for (const fs::path& entry : entries()) total += fs::file_size(entry);
    return total;
  }
};

TEST_F(Cache, KeepsValuesForAnotherInstance) {
  const DiskCache cache(path("new/cache"));
  EXPECT_EQ(cache.load("key"), std::nullopt);
  cache.store("key", "old");
  cache.store("key", "a\0b"s);
  cache.store("../key", "");

  const DiskCache other(path("new/cache"));
  EXPECT_EQ(other.load("key"), "a\0b"s);
  EXPECT_EQ(other.load("../key"), "");
  EXPECT_EQ(other.load("ke"), std::nullopt);
}

TEST_F(Cache, MissesOnAnyDamage) {
  const DiskCache cache(path("cache"));
  cache.store("key", "machine code");
  const std::string entry = entries().at(0).string();
  const std::string whole = contents_of(entry);
  for (std::size_t offset = 0; offset < whole.size(); ++offset) {
    std::string flipped = whole;
    flipped[offset] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, offset)}) {
      replace_file(entry, {damaged});
      EXPECT_EQ(cache.load("key"), std::nullopt) << "at byte " << offset;
    }
  }
  cache.store("key", "again");
  EXPECT_EQ(cache.load("key"), "again");
}

TEST_F(Cache, IgnoresFoldersThatOthersCanWriteOrThatCannotBeMade) {
  const DiskCache cache(path("cache"));
  cache.store("key", "value");
  fs::permissions(path("cache"), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache.load("key"), std::nullopt);

  replace_file(path("file"), {"text"});
  for (const std::string& folder : {path("cache"), path("file"), path("file/cache"), ""s}) {
    DiskCache(folder).store("other", "value");
    EXPECT_EQ(DiskCache(folder).load("other"), std::nullopt) << folder;
  }
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Cache, IsPrivateWhateverTheMaskOfPermissions) {
  const mode_t mask = umask(0);
  DiskCache(path("new/cache")).store("key", "value");
  umask(mask);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path(""))) {
    const fs::perms plain = fs::perms::owner_read | fs::perms::owner_write;
    EXPECT_EQ(entry.status().permissions(), entry.is_directory() ? fs::perms::owner_all : plain);
  }
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Cache, TrustsNothingThatAnotherUserOwnsOrCanWrite) {
  const DiskCache cache(path("cache"));
  cache.store("key", "value");
  const fs::path entry = entries().at(0);
  for (const fs::path& each : {entry, entry.parent_path(), fs::path(path("cache"))}) {
    for (const fs::perms more : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(each, more, fs::perm_options::add);
      EXPECT_EQ(cache.load("key"), std::nullopt) << each;
      fs::permissions(each, more, fs::perm_options::remove);
    }
    // Only root can give a file away.
    if (chown(each.c_str(), kNobody, -1) == 0 && geteuid() != kNobody) {
      EXPECT_EQ(cache.load("key"), std::nullopt) << each;
      ASSERT_EQ(chown(each.c_str(), geteuid(), -1), 0);
    }
    EXPECT_EQ(cache.load("key"), "value");
  }
}

TEST_F(Cache, FollowsNoLinkInItsFolderAndWaitsForNoPipe) {
  const DiskCache cache(path("cache"));
  cache.store("key", "value");
  const fs::path entry = entries().at(0);
  const std::string whole = contents_of(entry);
  fs::rename(entry, path("precious"));
  fs::create_symlink(path("precious"), entry);
  EXPECT_EQ(cache.load("key"), std::nullopt);
  fs::remove(path("cache/kernels/tally"));
  fs::create_symlink(path("precious"), path("cache/kernels/tally"));
  for (int round = 0; round < 2; ++round) cache.store("key", "new");
  EXPECT_EQ(cache.load("key"), "new");
  EXPECT_EQ(contents_of(path("precious")), whole);

  fs::create_directory_symlink(path("cache"), path("own link"));
  EXPECT_EQ(DiskCache(path("own link")).load("key"), "new");
  fs::rename(path("cache/kernels"), path("elsewhere"));
  fs::create_directory_symlink(path("elsewhere"), path("cache/kernels"));
  cache.store("other", "value");
  EXPECT_EQ(cache.load("key"), std::nullopt);
  EXPECT_EQ(entries().size(), 1);

  fs::remove(path("cache/kernels"));
  fs::rename(path("elsewhere"), path("cache/kernels"));
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), S_IRWXU), 0);
  EXPECT_EQ(cache.load("key"), std::nullopt);
}

TEST_F(Cache, IsStillReadWhenItIsReadOnly) {
  // Permissions do not bind root, so then another user makes the cache.
  const bool is_root = geteuid() == 0;
  ASSERT_TRUE(!is_root || chown(path("").c_str(), kNobody, -1) == 0);
  const auto reads = [&] {
    if (is_root && seteuid(kNobody) != 0) return false;
    const DiskCache cache(path("cache"));
    cache.store("key", "value");
    fs::permissions(path("cache/kernels"), fs::perms::owner_write, fs::perm_options::remove);
    cache.store("other", "value");
    const bool is_right = cache.load("key") == "value" && !cache.load("other");
    fs::permissions(path("cache/kernels"), fs::perms::owner_all);
    return is_right;
  };
  EXPECT_EQ(status_of_child(reads), 0);
}

TEST_F(Cache, KeepsOldValuesAndLeavesNoScrapsWhenTheDiskIsFull) {
  const DiskCache cache(path("cache"));
  cache.store("key", "value");
  const auto survives = [&] {
    // Writes then fall short, as on a full disk.
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{100, 100};
    setrlimit(RLIMIT_FSIZE, &limit);
    for (const char* const key : {"key", "other"}) cache.store(key, std::string(1000, 'v'));
    return cache.load("key") == "value" && !cache.load("other");
  };
  EXPECT_EQ(status_of_child(survives), 0);
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Cache, StaysWithinItsCapacity) {
  constexpr std::int64_t kCapacity = 256 << 10;
  const DiskCache cache(path("cache"), kCapacity);
  const std::string value(4000, 'v');
  for (int key = 0; key < 300; ++key) {
    cache.store(std::to_string(key), value);
    ASSERT_EQ(cache.load(std::to_string(key)), value);
    if (key % 100 == 50) fs::remove(path("cache/kernels/tally"));
    ASSERT_LE(stored_bytes(), kCapacity);
  }
  cache.store("too large", std::string(kCapacity, 'v'));
  EXPECT_LE(stored_bytes(), kCapacity);
  EXPECT_GT(stored_bytes(), kCapacity / 2);
}

TEST_F(Cache, EvictsWhatWasUsedLongestAgoAndListsItsFolderOnlyThen) {
  const DiskCache cache(path("cache"), 16 * 4096);
  for (int key = 0; key < 15; ++key) cache.store(std::to_string(key), "value");
  for (const fs::path& entry : entries()) {
    fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  }
  for (int key = 0; key < 5; ++key) cache.load(std::to_string(key));
  // Only a listing could find this, the large scrap of a process that was killed.
  const std::string scrap = path("cache/kernels/0123456789abcdef.1-1.tmp");
  replace_file(scrap, {std::string(100'000, 's')});
  cache.store("15", "value");
  EXPECT_EQ(entries().size(), 17);
  cache.store("16", "value");
  EXPECT_EQ(entries().size(), 12);
  EXPECT_FALSE(fs::exists(scrap));
  for (const char* const key : {"0", "1", "2", "3", "4", "15", "16"}) {
    EXPECT_EQ(cache.load(key), "value") << key;
  }
}

TEST_F(Cache, TakesItsCapacityFromTheEnvironment) {
  const ScopedVariable folder("ADJOIN_CACHE_DIR", path("cache"));
  const auto keeps = [](const char* megabytes) {
    const ScopedVariable capacity("ADJOIN_CACHE_MEGABYTES", megabytes);
    DiskCache::from_environment().store("key", std::string(400'000, 'v'));
    return DiskCache::from_environment().load("key").has_value();
  };
  EXPECT_FALSE(keeps("0"));
  EXPECT_FALSE(keeps("1"));
  EXPECT_TRUE(keeps("2"));
  for (const char* const bad : {"-1", "2G", "1.5"}) EXPECT_THROW(keeps(bad), ArgumentError);
}

TEST_F(Cache, IsSharedByTwoProcessesThatBothEvict) {
  constexpr std::int64_t kCapacity = 256 << 10;
  const auto churns = [&] {
    const DiskCache cache(path("cache"), kCapacity);
    int hits = 0;
    for (int round = 0; round < 600; ++round) {
      const std::string key = std::to_string(round % 150);
      const std::string value = key + std::string(4000, 'v');
      cache.store(key, value);
      const std::optional<std::string> seen = cache.load(key);
      if (seen && seen != value) return false;
      hits += seen ? 1 : 0;
    }
    return hits > 300;
  };
  std::thread other([&] { EXPECT_EQ(status_of_child(churns), 0); });
  EXPECT_EQ(status_of_child(churns), 0);
  other.join();
  // Each may have had one entry on its way while the other listed the folder.
  EXPECT_LE(stored_bytes(), kCapacity + (2 * 4096));
}

TEST_F(Cache, GivesWholeValuesWhileThreadsReplaceThem) {
  const DiskCache cache(path("cache"));
  constexpr std::size_t kLength = 50'000;
  std::atomic<int> wrong = 0;
  const auto churn = [&](char letter) {
    for (int round = 0; round < 50; ++round) {
      cache.store("key", std::string(kLength, letter));
      const std::string seen = cache.load("key").value_or("missing");
      if (seen != std::string(kLength, seen.front())) ++wrong;
    }
  };
  std::thread other(churn, 'a');
  churn('b');
  other.join();
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace adjoin::test
