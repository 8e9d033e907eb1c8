// Kernel IR as WGSL.
#pragma once

#include <string>

#include "backends/gpu/grid.hpp"
#include "backends/webgpu/buffers.hpp"

namespace adjoin::webgpu {

struct Shader {
  /// A module whose entry point is "main".
  std::string source;
  Bindings bindings;
  gpu::Grid grid = {};
  int64_t tasks = 0;
  int threads = 0;
};

/// Prints each float instruction as the device's own, and takes no remainder of floats: see
/// `gpu::with_exact_floats`. The kernel has no f64 and no tiles, and 64-bit integers only if the
/// device does. Throws UnsupportedError if it exceeds a limit.
Shader print(const kernel::Kernel& kernel, const Abilities& abilities);

}  // namespace adjoin::webgpu
