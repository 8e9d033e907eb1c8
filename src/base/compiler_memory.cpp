#include "base/compiler_memory.hpp"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <vector>

#include "base/files.hpp"

/// The linker's name for the start of the library or program that holds this code.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace adjoin {
namespace {

constexpr int64_t kGrowthBeforeRelease = int64_t{2} << 20;

/// Positive while the compiler's memory is resident, as it is at first: LLVM's static constructors
/// touch about half of its code.
std::atomic<int64_t> growth_allowed = kGrowthBeforeRelease;

/// Of an entry in /proc/self/pagemap: whether the page is in memory or in swap, and is not a
/// file's. Releasing one would lose what was written there, such as a debugger's breakpoint.
bool is_private(uint64_t entry) {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kSwapped = uint64_t{1} << 62;
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  return (entry & (kPresent | kSwapped)) != 0 && (entry & kOfFile) == 0;
}

/// For the whole pages from `begin` to `end`.
void release_file_pages(const Descriptor& page_map, std::uintptr_t begin, std::uintptr_t end) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t first = (begin + page - 1) / page;
  if (first >= end / page) return;
  std::vector<uint64_t> entries(end / page - first);
  const std::size_t bytes = std::span(entries).size_bytes();
  const auto offset = static_cast<off_t>(first * sizeof(uint64_t));
  if (pread(page_map.number(), entries.data(), bytes, offset) != static_cast<ssize_t>(bytes))
    return;
  for (auto run = entries.begin(); run != entries.end();) {
    const auto stop = std::find_if(run, entries.end(), is_private);
    const std::uintptr_t address = (first + (run - entries.begin())) * page;
    madvise(reinterpret_cast<void*>(address), (stop - run) * page, MADV_DONTNEED);
    run = std::find_if_not(stop, entries.end(), is_private);
  }
}

}  // namespace

void release_library_pages() {
  const Descriptor page_map(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  if (page_map.number() < 0) return;
  const auto header = reinterpret_cast<std::uintptr_t>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(header + __ehdr_start.e_phoff),
                           __ehdr_start.e_phnum);
  // The first segment that is loaded starts with the header.
  const std::uintptr_t base =
      header - std::ranges::find(segments, PT_LOAD, &ElfW(Phdr)::p_type)->p_vaddr;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    release_file_pages(page_map, base + segment.p_vaddr, base + segment.p_vaddr + segment.p_filesz);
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
