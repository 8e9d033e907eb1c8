// Products with a quantised matrix, and the rounding that lets one multiply integers.
#pragma once

#include "ir/op.hpp"

namespace adjoin::ops {

/// Activations are rounded in spans of this many neighbours, and every block is whole spans.
inline constexpr int kSpan = 32;
inline constexpr int kLargestCode = 127;

/// (f32 x, then perhaps a scalar step): see `round_to_int8`.
extern const ir::OpDef kRoundToInt8;

// Only the compiler adds these three, so they have no rules.

/// (f32 [m, k], u8 [n, bytes of a row]) gives f32 [m, n]: the first times the transpose of the
/// second, dequantised. Attribute: `format`, a dtype.
extern const ir::OpDef kQuantizedDot;

/// As `kQuantizedDot`, of `kRoundToInt8` of the first operand. A step is a third operand.
extern const ir::OpDef kInt8Dot;

/// (f32 [m, n], u8 [n, bytes of a row]) gives f32 [m, k]: the first times the second, dequantised,
/// as the gradient of a `kQuantizedDot` is. Attribute: `format`.
extern const ir::OpDef kQuantizedDotBack;

/// Whether it sums along the rows of a quantised matrix.
inline bool is_quantized_product(const ir::OpDef* op) {
  return op == &kQuantizedDot || op == &kInt8Dot;
}

}  // namespace adjoin::ops
