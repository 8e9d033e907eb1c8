// Writing the matrix tiles of kernel IR. kernel.hpp has their contracts.
#pragma once

#include "kernel/builder.hpp"

namespace adjoin::kernel {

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

inline void subgroup_barrier(Builder& builder) { builder.emit({Opcode::SubgroupBarrier}); }

}  // namespace adjoin::kernel
