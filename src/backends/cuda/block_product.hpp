// A kernel::BlockProduct on compute capability 9.0: the tensor memory accelerator fetches its
// factors, and warpgroups multiply them from shared memory.
#pragma once

#include <span>
#include <string>

#include "backends/cuda/driver.hpp"
#include "kernel/tiles.hpp"

namespace adjoin::cuda {

/// The only architecture that has those instructions.
inline constexpr int kBlockProductArchitecture = 90;

/// What a kernel is launched with. Only a block product makes it differ from the kernel's own
/// tasks and threads.
struct Footprint {
  int64_t workgroups = 1;
  int64_t threads = 1;
  int64_t dynamic_shared_bytes = 0;
};

Footprint footprint_of(const kernel::Kernel& kernel);

/// What the printer calls in a kernel that has a block product.
std::string block_product_source(const kernel::Kernel& kernel);

/// Such a kernel takes a map of each operand, after its other parameters.
TensorMap map_of(const kernel::Matrices& matrices, std::span<void* const> buffers);

}  // namespace adjoin::cuda
