// What the GPU schedules need to know of the device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "adjoin/dtype.hpp"

namespace adjoin::gpu {

/// The sizes of subgroups, workgroups and vectors are powers of two.
struct Target {
  /// How many neighbouring threads can exchange values; at least 8.
  int subgroup_threads = 32;
  /// The largest workgroup that schedules may use; at least 128.
  int workgroup_threads = 256;
  /// The shared memory of one workgroup.
  std::int64_t shared_bytes = 16 << 10;
  /// The widest access of one thread. Every argument of a kernel starts at a multiple of it.
  int vector_bytes = 16;
  /// How many workgroups it takes to give each of the device's processors one.
  int processors = 1;

  int lanes(DType dtype) const {
    return std::clamp(vector_bytes / static_cast<int>(size_bytes(dtype)), 1, 4);
  }
};

}  // namespace adjoin::gpu
