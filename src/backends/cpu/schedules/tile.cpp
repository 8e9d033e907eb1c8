#include "backends/cpu/schedules/tile.hpp"

#include <algorithm>

namespace adjoin::cpu {
namespace {

/// Three quarters of the registers hold sums, two to a row, and the rest hold operands.
int most_tile_rows(const Target& target) { return target.vector_registers * 3 / 8; }

Expr multiply_add(Expr left, Expr right, Expr sum) {
  if (right.dtype() != DType::BF16) return fma(left, right, sum);
  return sum.builder().emit(
      {kernel::Opcode::PairFma, sum.type(), {left.id(), right.id(), sum.id()}});
}

}  // namespace

int tile_lanes(int64_t columns, DType dtype, const Target& target) {
  const int lanes = target.lanes(dtype);
  return columns <= lanes ? lanes : 2 * lanes;
}

RowTiles::RowTiles(const Extent& rows, const Target& target)
    : RowTiles(rows, most_tile_rows(target)) {}

RowTiles::RowTiles(const Extent& rows, int most_rows)
    : count_(divide_up(rows, most_rows)),
      height_(divide_up(rows, count_)),
      tall_(rows - (count_ * (height_ - 1))),
      fewest_rows_(static_cast<int>(height_.value()) - 1),
      most_rows_(static_cast<int>(height_.value())) {
  if (!rows.is_dynamic()) return;
  most_rows_ = most_rows;
  // Tiles are shortest just after their number has grown, and less so each time.
  const int64_t least = rows.least();
  const int64_t fewest_tiles = divide_up(least, most_rows_);
  fewest_rows_ = static_cast<int>(
      std::min(least / fewest_tiles, ((fewest_tiles * most_rows_) + 1) / (fewest_tiles + 1)));
}

Index RowTiles::start(Builder& builder, const Index& tile) const {
  return (tile * (height_ - 1)) + builder.min(tile, tall_.index());
}

void RowTiles::with_height(Builder& builder, const Index& tile,
                           const std::function<void(int)>& body) const {
  if (!count_.is_dynamic()) {
    const int64_t tall = tall_.value();
    builder.when(builder.inside(tile, tall), [&] { body(most_rows_); });
    builder.when(builder.inside(tile - tall, count_.value() - tall), [&] { body(fewest_rows_); });
    return;
  }
  const Expr tall = builder.value(height_.index());
  const Expr height = select(inside(builder, tile, tall_), tall, tall - 1);
  for (int rows = most_rows_; rows >= fewest_rows_; --rows) {
    builder.when(equal(height, rows), [&] { body(rows); });
  }
}

std::vector<Expr> multiply_tile(Builder& builder, const std::vector<Expr>& sums, const Index& depth,
                                const TileOperands& operands) {
  const std::vector<kernel::Variable> tile(sums.begin(), sums.end());
  const auto add_products = [&](const Index& at) {
    const Expr right = operands.right(at);
    for (int row = 0; row < tile.size(); ++row) {
      tile[row].set(multiply_add(operands.left(row, at), right, tile[row].get()));
    }
  };
  const Index rounds = depth / kTileUnroll;
  builder.loop(0, rounds, [&](const Index& round) {
    if (operands.prefetch) operands.prefetch(round * kTileUnroll);
    for (int step = 0; step < kTileUnroll; ++step) add_products((round * kTileUnroll) + step);
  });
  builder.loop(rounds * kTileUnroll, depth, add_products);

  std::vector<Expr> results;
  results.reserve(tile.size());
  for (const kernel::Variable& row : tile) results.push_back(row.get());
  return results;
}

}  // namespace adjoin::cpu
