// The disk cache, and loading arrays and models from C++.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/disk_cache.hpp"
#include "base/files.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class Files : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

 private:
  std::string folder_ = testing::TempDir() + "adjoin-XXXXXX";
};

std::string contents_of(const std::string& path) {
  const InputFile file(path);
  std::string contents(file.size(), '\0');
  file.read(0, file.size(), contents.data());
  return contents;
}

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

TEST_F(Files, CacheKeepsValuesForAnotherInstance) {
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

TEST_F(Files, CacheMissesOnAnyDamage) {
  const DiskCache cache(path("cache"));
  cache.store("key", "machine code");
  const std::string entry = files().at(0);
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

TEST_F(Files, CacheIgnoresFoldersThatOthersCanWriteOrThatCannotBeMade) {
  const DiskCache cache(path("cache"));
  cache.store("key", "value");
  fs::permissions(path("cache"), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache.load("key"), std::nullopt);

  replace_file(path("file"), {"text"});
  for (const std::string& folder : {path("cache"), path("file"), path("file/cache"), ""s}) {
    DiskCache(folder).store("other", "value");
    EXPECT_EQ(DiskCache(folder).load("other"), std::nullopt) << folder;
  }
  EXPECT_EQ(files().size(), 2);
}

TEST_F(Files, CacheStaysWithinItsCapacity) {
  constexpr std::int64_t kCapacity = 64 << 10;
  const DiskCache cache(path("cache"), kCapacity);
  const std::string value(300, 'v');
  for (int key = 0; key < 1000; ++key) {
    cache.store(std::to_string(key), value);
    ASSERT_EQ(cache.load(std::to_string(key)), value);
  }
  cache.store("too large", std::string(kCapacity, 'v'));

  std::int64_t total = 0;
  for (const fs::path& file : files()) total += static_cast<std::int64_t>(fs::file_size(file));
  EXPECT_LE(total, kCapacity);
  EXPECT_GT(total, kCapacity / 4);
}

TEST_F(Files, CacheGivesWholeValuesWhileThreadsReplaceThem) {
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

TEST_F(Files, NpyLoadsFromAFileOrFromMemoryButNotFromPartOfOne) {
  const Array array = Random(1).array({3, 5}, DType::F16);
  save_npy(path("a.npy"), array);
  const std::string whole = contents_of(path("a.npy"));
  EXPECT_TRUE(all_close(load_npy(path("a.npy")), array));
  EXPECT_TRUE(all_close(load_npy(bytes_of(whole)), array));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(load_npy(bytes_of(whole.substr(0, size))), FormatError) << size;
  }
}

TEST_F(Files, AFailedSaveLeavesTheOldFile) {
  replace_file(path("a.npy"), {"old"});
  EXPECT_THROW(save_npy(path("a.npy"), Array::full({2}, 1, DType::BF16)), DTypeError);
  fs::create_directory(path("folder"));
  EXPECT_THROW(save_npy(path("folder"), Array()), FileError);
  EXPECT_EQ(contents_of(path("a.npy")), "old");
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Files, APathWithANullIsNotCutShort) {
  save_npy(path("a.npy"), array_of({1}, {7}));
  EXPECT_THROW(load_npy(path("a.npy\0.txt"s)), FileError);
  EXPECT_THROW(save_npy(path("a.npy\0.txt"s), Array()), FileError);
  EXPECT_TRUE(has_values(load_npy(path("a.npy")), {7}));
}

TEST_F(Files, SavingKeepsLinksPermissionsAndPipes) {
  replace_file(path("a.npy"), {"old"});
  fs::permissions(path("a.npy"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("a.npy", path("link.npy"));
  save_npy(path("link.npy"), array_of({1}, {7}));
  EXPECT_TRUE(fs::is_symlink(path("link.npy")));
  EXPECT_TRUE(has_values(load_npy(path("a.npy")), {7}));
  EXPECT_EQ(fs::status(path("a.npy")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);

  ASSERT_EQ(mkfifo(path("pipe").c_str(), S_IRWXU), 0);
  EXPECT_THROW(save_npy(path("pipe"), Array()), FileError);
  EXPECT_THROW(load_npy(path("pipe")), FileError);
  EXPECT_TRUE(fs::is_fifo(path("pipe")));
}

/// Protocol buffer fields, for numbers below 16 and contents below 128.
std::string field(int number, const std::string& text) {
  return std::string{static_cast<char>((number << 3) | 2), static_cast<char>(text.size())} + text;
}
std::string field(int number, char integer) { return {static_cast<char>(number << 3), integer}; }

/// y = x * w in opset 13, where w is (2, -0.5).
std::string scaling_model() {
  const std::string node = field(1, "x") + field(1, "w") + field(2, "y") + field(4, "Mul");
  const std::string weight =
      field(1, 2) + field(2, 1) + field(8, "w") + field(9, "\0\0\0\x40\0\0\0\xbf"s);
  const std::string float_tensor = field(2, field(1, field(1, 1)));
  const std::string graph = field(1, node) + field(5, weight) +
                            field(11, field(1, "x") + float_tensor) +
                            field(12, field(1, "y") + float_tensor);
  return field(7, graph) + field(8, field(2, 13));
}

TEST(Onnx, AModelFromMemoryDoesNotNeedThatMemory) {
  std::string bytes = scaling_model();
  const Model model = load_onnx(bytes_of(bytes));
  bytes.assign(bytes.size(), '\xff');

  EXPECT_EQ(model.opset(), 13);
  EXPECT_EQ(to_string(model.inputs().at(0)), "f32[...]");
  EXPECT_FALSE(model.params().at("w").is_borrowed());
  Program program = Session().compile(model.graph({{"x", {2, 2}}}));
  program.set_params(model.params());
  EXPECT_TRUE(has_values(program.run({{"x", array_of({2, 2}, {1, 2, 3, 4})}})[0], {2, -1, 6, -2}));
}

TEST(Onnx, AJittedModelTakesAnyLength) {
  const Jitted model = jit(load_onnx(bytes_of(scaling_model())));
  EXPECT_TRUE(has_values(model(array_of({1, 2}, {1, 2}))[0], {2, -1}));
  EXPECT_TRUE(has_values(model(array_of({2, 2}, {1, 2, 3, 4}))[0], {2, -1, 6, -2}));
  EXPECT_THROW(model(Array::full({2}, 1), Array::full({2}, 1)), BindingError);
}

}  // namespace
}  // namespace adjoin::test
