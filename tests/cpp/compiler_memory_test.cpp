#include "base/compiler_memory.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <cstddef>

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

}  // namespace
}  // namespace adjoin
