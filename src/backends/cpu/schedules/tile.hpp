// The innermost loop of every product: a tile of the result that stays in registers.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/schedules/vectors.hpp"

namespace adjoin::cpu {

/// A tile's row is two registers wide, or one if no more than that are needed.
int tile_lanes(int64_t columns, DType dtype, const Target& target);

/// Cuts rows into the fewest tiles that fit the registers. Their heights differ by at most one,
/// so no tile is too short to keep the multipliers busy.
class RowTiles {
 public:
  RowTiles(const Extent& rows, const Target& target);
  RowTiles(const Extent& rows, int most_rows);

  int64_t count() const { return count_.value(); }
  /// The count again, which is dynamic if the rows are.
  const Extent& extent() const { return count_; }
  int most_rows() const { return most_rows_; }
  /// The first row of `tile`; for `count()`, the number of rows.
  Index start(Builder& builder, const Index& tile) const;
  /// Emits `body` for each height that `tile` can have, to run if it has it.
  void with_height(Builder& builder, const Index& tile, const std::function<void(int)>& body) const;

 private:
  Extent count_;
  Extent height_;
  /// This many tiles, the first ones, have the full height.
  Extent tall_;
  /// The heights that tiles have for any number of rows in the size class.
  int fewest_rows_;
  int most_rows_;
};

/// A position in one matrix of a batch.
inline Position within(Position batch, std::initializer_list<Index> rest) {
  batch.insert(batch.end(), rest);
  return batch;
}

struct TileOperands {
  /// The scalar at a row of the tile and a depth. Or both operands give bf16, and then a depth
  /// stands for two: see `Opcode::PairFma`.
  std::function<Expr(int row, const Index& depth)> left;
  /// The vector at a depth.
  std::function<Expr(const Index& depth)> right;
  /// If set, is called once for each `kTileUnroll` depths.
  std::function<void(const Index& depth)> prefetch = nullptr;
};

inline constexpr int kTileUnroll = 4;

/// Each of `sums` plus its row's products over [0, depth), added in that order.
std::vector<Expr> multiply_tile(Builder& builder, const std::vector<Expr>& sums, const Index& depth,
                                const TileOperands& operands);

}  // namespace adjoin::cpu
