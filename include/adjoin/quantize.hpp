// Weights that are stored in quantised blocks, and stay so while a program uses them.
#pragma once

#include <cstdint>
#include <optional>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/ops.hpp"

namespace adjoin {

/// The f32 numbers that a value of a quantised dtype stands for. No other operation takes such a
/// value. `matmul(x, matrix_transpose(dequantize(w)))` and `take(dequantize(w), ids)` read the
/// blocks themselves, and no program holds the f32 matrix among its parameters.
ADJOIN_API Value dequantize(const Value& blocks);

/// The same numbers, bit for bit, from an array on the host.
ADJOIN_API Array dequantize(const Array& blocks);

/// `x`, as f32, with each element rounded to a whole number of steps from -127 to 127, ties to
/// even. Each 32 neighbours along the last axis share a step, which is their largest magnitude over
/// 127. A product of the result with a dequantised weight multiplies integers on the CPU.
/// Derivatives pass through as if nothing were rounded.
ADJOIN_API Value round_to_int8(const Value& x);
/// The same with one step for all elements, which is positive. Larger elements saturate.
ADJOIN_API Value round_to_int8(const Value& x, double step);

/// Floats as blocks of `dtype`, on the host. The last extent must be a multiple of the block's.
/// Throws FloatingPointError for NaN, or a number too large for the dtype.
ADJOIN_API Array quantize(const Array& numbers, DType dtype);

struct FakeQuantizeOptions {
  std::int64_t quant_min = -128;
  std::int64_t quant_max = 127;
  /// With an axis, the scale and the zero point may be vectors with a number for each place on it.
  std::optional<std::int64_t> axis = std::nullopt;
};

/// `(clip(round(x / scale) + zero_point, quant_min, quant_max) - zero_point) * scale`. Derivatives
/// pass straight through the rounding, to `x` and to `scale`.
ADJOIN_API Value fake_quantize(const Value& x, const Operand& scale, const Operand& zero_point = 0,
                               const FakeQuantizeOptions& options = {});

}  // namespace adjoin
