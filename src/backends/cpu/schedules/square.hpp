// Transposing in registers, and summing as it goes.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "backends/cpu/schedules/vectors.hpp"

namespace adjoin::cpu {

/// A matrix is turned by squares of this many vectors.
inline constexpr int kSquareSide = 8;

/// Lane i of the result is lane `i ^ mask` of `x`.
inline Expr exchanged(Expr x, int mask) {
  return x.builder().emit({kernel::Opcode::Exchange, x.type(), {x.id(), -1, -1}, mask});
}

/// The vector whose lane i is the sum of the lanes of `vectors[i]`. They are as many as their
/// lanes, a power of two.
inline Expr sums_of_lanes(std::vector<Expr> vectors) {
  Builder& builder = vectors[0].builder();
  const int side = static_cast<int>(vectors.size());
  const Expr lane = convert(builder.value(builder.lanes(side)), DType::I32);
  for (int half = side / 2; half > 0; half /= 2) {
    const Expr is_low = equal(lane & half, 0);
    for (int i = 0; i < half; ++i) {
      const Expr crossing = select(is_low, vectors[i + half], vectors[i]);
      vectors[i] = select(is_low, vectors[i], vectors[i + half]) + exchanged(crossing, half);
    }
  }
  return vectors.front();
}

/// Transposes a square, whose side is a power of two. Each round swaps one bit of the vector's
/// number with that bit of the lane's.
inline void turn_square(std::span<Expr> vectors) {
  Builder& builder = vectors[0].builder();
  const int side = static_cast<int>(vectors.size());
  for (int bit = 1; bit < side; bit *= 2) {
    const Expr is_low = equal(builder.value(builder.lanes(side)) & bit, 0);
    for (int i = 0; i < side; ++i) {
      if ((i & bit) != 0) continue;
      const Expr low = vectors[i];
      const Expr high = vectors[i + bit];
      vectors[i] = select(is_low, low, exchanged(high, bit));
      vectors[i + bit] = select(is_low, exchanged(low, bit), high);
    }
  }
}

/// Copies a matrix that `load` reads best along its rows, and `store` writes along its columns. One
/// of the two indices that they get is a vector.
inline void turn_matrix(
    Builder& builder, int64_t rows, int64_t columns, int side,
    const std::function<Expr(const Index& row, const Index& column)>& load,
    const std::function<void(const Index& row, const Index& column, Expr value)>& store) {
  const auto copy = [&](const Index& down, int64_t first_column) {
    builder.loop(first_column, columns,
                 [&](const Index& column) { store(down, column, load(down, column)); });
  };
  builder.loop(0, rows / side, [&](const Index& band) {
    const Index down = (band * side) + builder.lanes(side);
    builder.loop(0, columns / side, [&](const Index& square) {
      std::vector<Expr> vectors(side);
      for (int i = 0; i < side; ++i) {
        vectors[i] = load((band * side) + i, (square * side) + builder.lanes(side));
      }
      turn_square(vectors);
      for (int i = 0; i < side; ++i) store(down, (square * side) + i, vectors[i]);
    });
    copy(down, round_down(columns, side));
  });
  if (const int rest = static_cast<int>(rows % side); rest > 0) {
    copy(builder.lanes(rest) + (rows - rest), 0);
  }
}

}  // namespace adjoin::cpu
