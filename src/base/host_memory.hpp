// Host buffers for arrays and arenas.
#pragma once

#include <cstdint>
#include <memory>

namespace adjoin {

/// Every buffer that Adjoin allocates, on any device, starts at a multiple of this.
inline constexpr std::int64_t kBufferAlignment = 64;

/// Throws MemoryError if the process could never hold this much, in RAM and swap or within its
/// cgroup's limit. Linux may grant more than that, and then kill the process that touches it.
void require_host_room(std::int64_t bytes);

/// Uninitialised memory; never null, even for 0 bytes. Throws MemoryError.
/// Large blocks are kept for reuse up to a bound, because faulting in fresh pages costs more than
/// most kernels that fill them.
std::shared_ptr<void> allocate_host(std::int64_t bytes);

/// Zeroes memory from `allocate_host`. Pages that are not in the process yet stay out of it until
/// they are written, so a large buffer that fills slowly costs only what it holds.
void clear_host(void* data, std::int64_t bytes);

/// Takes the pages after the first `used_bytes` of memory from `allocate_host` out of the process.
/// For an array that will last, since it may have been given a larger block that was in use before.
void trim_host(const std::shared_ptr<void>& memory, std::int64_t used_bytes);

/// Takes the pages in a range that are unchanged pages of a file out of the process. They stay in
/// the system's cache, and come back when they are touched. No byte's value changes.
void unmap_file_pages(void* data, std::int64_t bytes);

}  // namespace adjoin
