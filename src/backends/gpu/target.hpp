// What the GPU schedules need to know of the device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "adjoin/dtype.hpp"

namespace adjoin::gpu {

/// The product that a subgroup's matrix unit does at once, into f32 sums: [rows, depth] times
/// [depth, columns]. Each is a power of two from 8 to 32, or all are 0 where there is no such unit.
struct TileShape {
  int rows = 0;
  int columns = 0;
  int depth = 0;

  bool exists() const { return rows > 0; }
};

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
  /// Whether kernels may use Opcode::Exp2.
  bool has_exp2 = false;
  /// Whether kernels had better be short than quick: a software device takes milliseconds to
  /// compile each access to memory.
  bool compiles_slowly = false;
  /// Whether a kernel can start before the last one ends, and so wants to know its settled buffers.
  bool overlaps_kernels = false;
  /// With either of these, threads `subgroup_threads * i` and on make up exactly one subgroup.
  TileShape f16_tile = {};
  TileShape bf16_tile = {};
  /// Whether kernels may read and write the quarters of tiles.
  bool has_open_tiles = false;
  /// The shared memory of a processor, all of which a kernel::BlockProduct may use. 0 for a device
  /// that has no such products.
  std::int64_t block_product_bytes = 0;

  TileShape tile(DType factors) const {
    if (factors == DType::F16) return f16_tile;
    return factors == DType::BF16 ? bf16_tile : TileShape{};
  }

  /// The most elements that a thread loads at once.
  int widest_load(DType dtype) const {
    return std::max(vector_bytes / static_cast<int>(size_bytes(dtype)), 1);
  }
  int lanes(DType dtype) const { return std::min(widest_load(dtype), 4); }
};

}  // namespace adjoin::gpu
