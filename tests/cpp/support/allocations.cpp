#include "support/allocations.hpp"

#include <cstdlib>
#include <new>

using adjoin::test::allocations;
using adjoin::test::counts_only_own;

// The linker's marks around this program's own code.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char __executable_start[], etext[];

// The other unaligned forms of `new` call this one, unless a sanitizer has replaced them.
void* operator new(std::size_t bytes) {
  // Vulkan's validation layer and drivers come here too.
  const void* const caller = __builtin_return_address(0);
  if (!counts_only_own || (caller >= __executable_start && caller < etext)) {
    allocations.fetch_add(1, std::memory_order_relaxed);
  }
  void* const memory = std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  allocations.fetch_add(counts_only_own ? 0 : 1, std::memory_order_relaxed);
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
