// Host buffers for arrays and arenas.
#pragma once

#include <cstdint>
#include <memory>

namespace adjoin {

/// Every buffer that Adjoin allocates, on any device, starts at a multiple of this.
inline constexpr std::int64_t kBufferAlignment = 64;

/// Uninitialised memory; never null, even for 0 bytes. Throws MemoryError.
/// Large blocks are kept for reuse up to a bound, because faulting in fresh pages costs more than
/// most kernels that fill them.
std::shared_ptr<void> allocate_host(std::int64_t bytes);

}  // namespace adjoin
