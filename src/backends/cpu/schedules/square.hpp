// Transposing in registers.
#pragma once

#include <span>

#include "backends/cpu/schedules/vectors.hpp"

namespace adjoin::cpu {

/// A matrix is turned by squares of this many vectors.
inline constexpr int kSquareSide = 8;

/// Transposes a square, whose side is a power of two. Each round swaps one bit of the vector's
/// number with that bit of the lane's.
inline void turn_square(std::span<Expr> vectors) {
  Builder& builder = vectors[0].builder();
  const int side = static_cast<int>(vectors.size());
  for (int bit = 1; bit < side; bit *= 2) {
    const Expr is_low = equal(builder.value(builder.lanes(side)) & bit, 0);
    const auto exchanged = [&](Expr x) {
      return builder.emit({kernel::Opcode::Exchange, x.type(), {x.id(), -1, -1}, bit});
    };
    for (int i = 0; i < side; ++i) {
      if ((i & bit) != 0) continue;
      const Expr low = vectors[i];
      const Expr high = vectors[i + bit];
      vectors[i] = select(is_low, low, exchanged(high));
      vectors[i + bit] = select(is_low, exchanged(low), high);
    }
  }
}

}  // namespace adjoin::cpu
