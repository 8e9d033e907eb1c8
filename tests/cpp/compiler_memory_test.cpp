#include "base/compiler_memory.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "adjoin/array.hpp"
#include "base/array_access.hpp"

namespace adjoin {
namespace {

constexpr std::size_t kLargestPage = 64 << 10;
alignas(kLargestPage) constexpr std::array<char, kLargestPage> kConstants = {1, 2};

// A debugger sets breakpoints like this.
TEST(CompilerMemory, ReleasingKeepsWhatWasWrittenOverTheFile) {
  void* const page = const_cast<char*>(kConstants.data());
  volatile char* const bytes = static_cast<char*>(page);
  ASSERT_EQ(mprotect(page, kLargestPage, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
  bytes[0] = 7;
  ASSERT_EQ(mprotect(page, kLargestPage, PROT_READ | PROT_EXEC), 0);
  release_library_pages();
  EXPECT_EQ(+bytes[0], 7);
  EXPECT_EQ(+bytes[1], 2);
}

/// How many bytes the resident pages have, of those from the one that holds `start`.
std::int64_t resident_bytes(std::byte* start, std::int64_t bytes) {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  std::byte* const first = start - (reinterpret_cast<std::uintptr_t>(start) % page);
  std::vector<unsigned char> is_resident(bytes / page);
  EXPECT_EQ(mincore(first, bytes / page * page, is_resident.data()), 0);
  return std::ranges::count(is_resident, 1) * page;
}

TEST(HostMemory, ZerosTakeNoPagesUntilTheyAreWritten) {
  // More than any block that is kept for reuse.
  constexpr std::int64_t kBytes = (std::int64_t{300} << 20) + 3;
  const Array zeros = Array::full({kBytes}, 0, DType::U8);
  EXPECT_LT(resident_bytes(static_cast<std::byte*>(zeros.data()), kBytes), kBytes / 50);
}

TEST(HostMemory, TrimmingDropsTheRestOfALargerBlock) {
  constexpr std::int64_t kBlockBytes = std::int64_t{16} << 20;
  // Of the same size class, so that it takes the block that was freed last.
  constexpr std::int64_t kBytes = kBlockBytes - 300'001;
  auto* const block = static_cast<std::byte*>(Array::full({kBlockBytes}, 1, DType::U8).data());
  const Array array = Array::full({kBytes}, 2, DType::U8);
  ASSERT_EQ(array.data(), block);
  const std::int64_t before = resident_bytes(block, kBlockBytes);
  ArrayAccess::trim(array);
  EXPECT_LT(resident_bytes(block, kBlockBytes), before);
  EXPECT_EQ(std::ranges::count(array.span<std::uint8_t>(), 2), kBytes);
}

TEST(HostMemory, ZerosAreZerosInUsedMemory) {
  for (const std::int64_t count : {5, 9001, 100'003, 1'000'001}) {
    // The first may leave a block whose last pages are untouched, as those of a new one are.
    for (const std::int64_t used : {count / 2, count}) {
      std::fill_n(static_cast<float*>(Array::empty({count}).data()), used, 1.0F);
      const Array zeros = Array::full({count}, 0);
      EXPECT_EQ(std::ranges::count(zeros.span<float>(), 0.0F), count);
    }
  }
}

}  // namespace
}  // namespace adjoin
