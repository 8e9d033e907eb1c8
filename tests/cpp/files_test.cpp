// Loading arrays and models from C++.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/files.hpp"
#include "support/devices.hpp"
#include "support/folders.hpp"

namespace adjoin::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

using Files = FolderTest;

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
