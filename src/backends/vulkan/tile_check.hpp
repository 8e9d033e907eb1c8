// The start-up check of the cooperative kernel, since drivers have had faults in it.
#pragma once

#include "backends/vulkan/runtime.hpp"

namespace adjoin::vulkan {

/// Runs a small product of `half` operands in the device's tiles, and compares it with the host's.
bool passes_tile_check(Runtime& runtime, DType half);

}  // namespace adjoin::vulkan
