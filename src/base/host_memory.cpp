#include "base/host_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <mutex>
#include <new>
#include <vector>

#include "base/cgroups.hpp"
#include "base/compiler_memory.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/integers.hpp"

namespace adjoin {
namespace {

/// Below this, malloc's own free lists keep pages resident.
constexpr int64_t kSmallestCachedBlock = int64_t{32} << 10;
/// Blocks of this size and up are mapped, and start on a huge page.
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kMostCachedBytes = int64_t{256} << 20;
constexpr std::size_t kMostCachedBlocks = 128;

struct Block {
  void* data = nullptr;
  int64_t bytes = 0;
};

int64_t most_host_bytes() {
  struct sysinfo system = {};
  if (sysinfo(&system) != 0) return std::numeric_limits<int64_t>::max() / 2;
  const auto installed = static_cast<int64_t>(system.totalram * system.mem_unit);
  const auto swap = static_cast<int64_t>(system.totalswap * system.mem_unit);
  return std::min(installed, Cgroups::of_this_process().memory_limit().value_or(installed)) + swap;
}

/// Sixteen sizes to each doubling, so that requests of nearly one size share blocks. Sizes that
/// are mapped come out as whole pages.
int64_t size_class(int64_t bytes) {
  return round_up(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 16));
}

int64_t gap_to_boundary(const void* address, int64_t alignment) {
  const auto number = reinterpret_cast<std::intptr_t>(address);
  return round_up(number, alignment) - number;
}

/// Null if the system refuses.
void* acquire(int64_t bytes) {
  make_room_for(bytes);
  if (bytes < kHugePage) return std::aligned_alloc(kBufferAlignment, bytes);
  void* const mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const int64_t gap = gap_to_boundary(mapping, kHugePage);
  std::byte* const data = static_cast<std::byte*>(mapping) + gap;
  if (gap > 0) munmap(mapping, gap);
  munmap(data + bytes, kHugePage - gap);
  madvise(data, bytes, MADV_HUGEPAGE);  // Only advice: small pages serve if it is refused.
  return data;
}

void release(Block block) {
  if (block.bytes < kHugePage) {
    std::free(block.data);
  } else {
    munmap(block.data, block.bytes);
  }
}

/// Freed blocks, oldest first.
class BlockCache {
 public:
  /// Never destroyed, since arrays may outlive static objects.
  static BlockCache& instance() {
    static auto* const cache = new BlockCache;
    return *cache;
  }

  /// The newest block of this size, whose contents are likeliest to be in the CPU's caches, or else
  /// one of up to twice the size. Without either, the new block will serve for those of over half
  /// the size, so they go: lengths that vary leave a few blocks behind, not one of each size.
  Block take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto serves = [](int64_t block, int64_t wanted) {
      return wanted <= block && block < 2 * wanted;
    };
    auto found = blocks_.end();
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      if (!serves(block->bytes, bytes)) continue;
      if (found == blocks_.end() || block->bytes <= found->bytes) found = block;
    }
    if (found == blocks_.end()) {
      for (std::size_t i = blocks_.size(); i-- > 0;) {
        if (serves(bytes, blocks_[i].bytes)) release(remove(blocks_.begin() + i));
      }
      return {};
    }
    return remove(found);
  }

  void give(Block block) {
    if (block.bytes > kMostCachedBytes) {
      release(block);
      return;
    }
    const std::lock_guard lock(mutex_);
    while (blocks_.size() == kMostCachedBlocks || bytes_ + block.bytes > kMostCachedBytes) {
      release_oldest();
    }
    blocks_.push_back(block);
    bytes_ += block.bytes;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) release_oldest();
  }

 private:
  BlockCache() {
    blocks_.reserve(kMostCachedBlocks);  // So that `give`, a deleter, never throws.
  }

  Block remove(std::vector<Block>::iterator place) {
    const Block block = *place;
    bytes_ -= block.bytes;
    blocks_.erase(place);
    return block;
  }

  void release_oldest() { release(remove(blocks_.begin())); }

  std::mutex& mutex_ = fork_safe_mutex<BlockCache>();
  std::vector<Block> blocks_;
  int64_t bytes_ = 0;
};

struct GiveBack {
  Block block;

  void operator()(void* /*data*/) const { BlockCache::instance().give(block); }
};

/// One heap allocation holds both the reference count and the bytes.
std::shared_ptr<void> allocate_small(int64_t bytes) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the length is known only at run time.
  auto storage = std::make_shared_for_overwrite<std::byte[]>(bytes + kBufferAlignment);
  std::byte* const data = storage.get() + gap_to_boundary(storage.get(), kBufferAlignment);
  return {std::move(storage), data};
}

std::shared_ptr<void> allocate_cached(int64_t bytes) {
  BlockCache& cache = BlockCache::instance();
  Block block = cache.take(bytes);
  if (block.data == nullptr) block = {acquire(bytes), bytes};
  if (block.data == nullptr) {
    cache.clear();
    block.data = acquire(bytes);
  }
  if (block.data == nullptr) throw std::bad_alloc();
  return {block.data, GiveBack{block}};
}

}  // namespace

void require_host_room(int64_t bytes) {
  if (bytes >= 0 && bytes < kHugePage) return;
  // A static's initialiser would hold a lock, which a `fork` could pass on.
  static constinit std::atomic<int64_t> known = 0;
  if (known == 0) known = most_host_bytes();
  if (bytes >= 0 && bytes <= known) return;
  fail<MemoryError>("cannot allocate {} bytes: the host has {}", bytes, known.load());
}

std::shared_ptr<void> allocate_host(int64_t bytes) {
  require_host_room(bytes);
  try {
    return bytes < kSmallestCachedBlock ? allocate_small(bytes)
                                        : allocate_cached(size_class(bytes));
  } catch (const std::bad_alloc&) {
    fail<MemoryError>("cannot allocate {} bytes: the host is out of memory", bytes);
  }
}

void clear_host(void* data, int64_t bytes) {
  auto* const start = static_cast<std::byte*>(data);
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t gap = gap_to_boundary(data, page);
  const int64_t whole = bytes < kSmallestCachedBlock ? 0 : round_down(bytes - gap, page);
  // A block that is reused has its pages, and is quicker to fill than to fault in again.
  unsigned char is_resident = 1;
  if (whole > 0) mincore(start + gap + whole - page, page, &is_resident);
  if ((is_resident & 1U) != 0 || madvise(start + gap, whole, MADV_DONTNEED) != 0) {
    std::memset(start, 0, bytes);
    return;
  }
  std::memset(start, 0, gap);
  std::memset(start + gap + whole, 0, bytes - gap - whole);
}

void trim_host(const std::shared_ptr<void>& memory, int64_t used_bytes) {
  const GiveBack* const loan = std::get_deleter<GiveBack>(memory);
  if (loan == nullptr) return;
  std::byte* const end = static_cast<std::byte*>(loan->block.data) + used_bytes;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t gap = gap_to_boundary(end, page);
  const int64_t spare = loan->block.bytes - used_bytes - gap;
  if (spare >= page) madvise(end + gap, round_down(spare, page), MADV_DONTNEED);
}

void unmap_file_pages(void* data, int64_t bytes) {
  // In Linux's table of a process's pages, this marks one that is a file's and not a changed copy.
  constexpr std::uint64_t kIsOfFile = std::uint64_t{1} << 61;
  constexpr int64_t kEntryBytes = sizeof(std::uint64_t);
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t gap = gap_to_boundary(data, page);
  if (bytes - gap < page) return;
  std::byte* const first = static_cast<std::byte*>(data) + gap;
  std::vector<std::uint64_t> entries((bytes - gap) / page);
  const Descriptor table(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  const int64_t wanted = std::ssize(entries) * kEntryBytes;
  const int64_t offset = reinterpret_cast<std::intptr_t>(first) / page * kEntryBytes;
  if (pread(table.number(), entries.data(), wanted, offset) != wanted) return;

  const auto is_of_file = [](std::uint64_t entry) { return (entry & kIsOfFile) != 0; };
  for (auto end = entries.begin(); end != entries.end();) {
    const auto begin = std::find_if(end, entries.end(), is_of_file);
    end = std::find_if_not(begin, entries.end(), is_of_file);
    madvise(first + ((begin - entries.begin()) * page), (end - begin) * page, MADV_DONTNEED);
  }
}

}  // namespace adjoin
