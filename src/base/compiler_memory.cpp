#include "base/compiler_memory.hpp"

#include <link.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <span>

#include "base/host_memory.hpp"

/// The linker's name for the start of the library or program that holds this code.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace adjoin {
namespace {

constexpr int64_t kGrowthBeforeRelease = int64_t{2} << 20;

/// Positive while the compiler's memory is resident, as it is at first: LLVM's static constructors
/// touch about half of its code.
std::atomic<int64_t> growth_allowed = kGrowthBeforeRelease;

}  // namespace

void release_library_pages() {
  const auto header = reinterpret_cast<std::uintptr_t>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(header + __ehdr_start.e_phoff),
                           __ehdr_start.e_phnum);
  // The first segment that is loaded starts with the header.
  const std::uintptr_t base =
      header - std::ranges::find(segments, PT_LOAD, &ElfW(Phdr)::p_type)->p_vaddr;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    unmap_file_pages(reinterpret_cast<void*>(base + segment.p_vaddr),
                     static_cast<int64_t>(segment.p_filesz));
  }
}

void note_compiler_use() { growth_allowed = kGrowthBeforeRelease; }

void make_room_for(int64_t bytes) {
  if (growth_allowed <= 0) return;
  const int64_t allowed = growth_allowed.fetch_sub(bytes);
  if (allowed <= 0 || allowed > bytes) return;
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  release_library_pages();
}

}  // namespace adjoin
