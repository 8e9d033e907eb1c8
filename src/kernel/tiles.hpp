// Writing the matrix tiles and block products of kernel IR. kernel.hpp has their contracts.
#pragma once

#include "kernel/builder.hpp"

namespace adjoin::kernel {

/// Evenly spaced matrices in an argument, each made of contiguous lines. Distances count elements.
struct Matrices {
  int buffer = 0;
  int64_t offset = 0;
  /// Whether the lines are columns, not rows.
  bool is_transposed = false;
  int64_t line_length = 0;
  int64_t lines = 0;
  int64_t pitch = 0;
  int64_t batch = 1;
  int64_t batch_stride = 0;
};

/// A product of halves of one type, of which the device itself fetches and multiplies blocks. Its
/// sums are f32, added in the device's own order.
struct BlockProduct {
  /// The rows and columns of a block are multiples of this, and so is the depth of a step.
  static constexpr int64_t kUnit = 64;
  /// So many threads keep the sums of one unit of rows, and of up to `kMostColumns` columns.
  static constexpr int kTeamThreads = 128;
  static constexpr int64_t kMostColumns = 256;

  /// Offsets and strides make multiples of 16 bytes.
  Matrices left;
  Matrices right;
  int64_t rows = kUnit;
  int64_t columns = kUnit;
  /// From one row of the block of sums to the next.
  int64_t pitch = kUnit;
  /// How many steps' factors are in shared memory at once.
  int64_t stages = 2;
  /// If not 0, so many workgroups take the tasks in turn, and further threads multiply the next
  /// task's block meanwhile. The kernel then has no barrier. Otherwise the kernel's own threads
  /// multiply, and the sums take over the factors' memory.
  int64_t resident_workgroups = 0;

  int64_t depth() const { return left.is_transposed ? left.lines : left.line_length; }
  int64_t teams_across() const { return divide_up(columns, kMostColumns); }
  int64_t multiplying_threads() const { return rows / kUnit * teams_across() * kTeamThreads; }
  int64_t stage_bytes() const { return (rows + columns) * kUnit * size_bytes(DType::F16); }
  int64_t sums_bytes() const { return rows * pitch * size_bytes(DType::F32); }
};

inline Type tile_type(DType element, Tile::Role role, int rows, int columns) {
  return {element, 1, {role, static_cast<std::uint8_t>(rows), static_cast<std::uint8_t>(columns)}};
}

/// The tile's rows are `pitch` apart, or its columns if `is_transposed`.
inline Expr load_tile(Builder& builder, Type type, int buffer, const Index& offset, int64_t pitch,
                      bool is_transposed) {
  const Opcode opcode = is_transposed ? Opcode::LoadTileTransposed : Opcode::LoadTile;
  return builder.emit({opcode, type, {builder.value(offset).id(), -1, -1}, pitch, buffer});
}

inline void store_tile(int buffer, const Index& offset, int64_t pitch, Expr sum) {
  Builder& builder = sum.builder();
  builder.emit(
      {Opcode::StoreTile, sum.type(), {builder.value(offset).id(), sum.id(), -1}, pitch, buffer});
}

inline Expr multiply_tiles(Expr left, Expr right, Expr sum) {
  return sum.builder().emit({Opcode::MultiplyTiles, sum.type(), {left.id(), right.id(), sum.id()}});
}

inline Expr tile_quarter(Expr tile, int quarter) {
  return tile.builder().emit(
      {Opcode::TileQuarter, {tile.dtype(), 2}, {tile.id(), -1, -1}, quarter});
}

inline Expr with_tile_quarter(Expr tile, int quarter, Expr pair) {
  return tile.builder().emit(
      {Opcode::WithTileQuarter, tile.type(), {tile.id(), splat(pair, 2).id(), -1}, quarter});
}

inline void subgroup_barrier(Builder& builder) { builder.emit({Opcode::SubgroupBarrier}); }

}  // namespace adjoin::kernel
