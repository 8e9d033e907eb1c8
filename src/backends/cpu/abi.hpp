// How generated code is called.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/host_memory.hpp"
#include "base/integers.hpp"
#include "exec/runtime.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::cpu {

/// Runs the tasks in [begin, end), which is not empty. `scratch` holds the kernel's private buffers
/// one after another. If the kernel has sizes, their address follows those of its arguments.
/// `fault` is written only if an index is out of range.
using KernelFunction = void (*)(void* const* arguments, std::byte* scratch, exec::IndexFault* fault,
                                int64_t begin, int64_t end);

/// The name of that function in every object file.
inline constexpr const char* kKernelSymbol = "adjoin_kernel";

/// The `bool()` that `Opcode::Poll` calls. The reference is weak: without one, a run goes on.
inline constexpr const char* kIsCancelledSymbol = "adjoin_is_cancelled";

/// The room that `buffer` takes in a thread's scratch memory.
inline int64_t scratch_bytes(const kernel::Buffer& buffer) {
  if (buffer.is_argument()) return 0;
  return round_up(buffer.elements * size_bytes(buffer.dtype), kBufferAlignment);
}

inline int64_t scratch_bytes(const kernel::Kernel& kernel) {
  int64_t total = 0;
  for (const kernel::Buffer& buffer : kernel.buffers) total += scratch_bytes(buffer);
  return total;
}

}  // namespace adjoin::cpu
