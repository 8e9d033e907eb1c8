// Further elementwise operations: on bits, and the rarer functions of real numbers.
// Operands broadcast and promote as those of ops.hpp do.
#pragma once

#include <optional>

#include "adjoin/export.hpp"
#include "adjoin/ops.hpp"

namespace adjoin {

// Bits. The first four take bools or integers, and the shifts integers.

ADJOIN_API Value bitwise_invert(const Value& x);
ADJOIN_API Value bitwise_and(const Operand& a, const Operand& b);
ADJOIN_API Value bitwise_or(const Operand& a, const Operand& b);
ADJOIN_API Value bitwise_xor(const Operand& a, const Operand& b);
/// A count that is negative, or the dtype's width or more, shifts every bit out.
ADJOIN_API Value bitwise_left_shift(const Operand& x, const Operand& count);
/// Shifts in copies of the sign bit if `x` is signed, and zeros otherwise.
ADJOIN_API Value bitwise_right_shift(const Operand& x, const Operand& count);
/// The bits of `x`, read as a dtype of the same width. Neither may be bool. Its derivative is 0.
ADJOIN_API Value bitcast(const Value& x, DType dtype);

/// Whether the sign bit is set, as it is in -0.
ADJOIN_API Value signbit(const Value& x);
ADJOIN_API Value copysign(const Operand& magnitude, const Operand& sign);
/// The float next to `x` in the direction of `toward`. Its derivative is that of `x`.
ADJOIN_API Value nextafter(const Operand& x, const Operand& toward);

// Functions of real numbers, which first convert integers to floats

ADJOIN_API Value tan(const Value& x);
ADJOIN_API Value asin(const Value& x);
ADJOIN_API Value acos(const Value& x);
ADJOIN_API Value atan(const Value& x);
/// The angle of the point (x, y), in [-π, π].
ADJOIN_API Value atan2(const Operand& y, const Operand& x);
ADJOIN_API Value sinh(const Value& x);
ADJOIN_API Value cosh(const Value& x);
ADJOIN_API Value asinh(const Value& x);
ADJOIN_API Value acosh(const Value& x);
ADJOIN_API Value atanh(const Value& x);
/// Both are exact for a power of the base that the dtype holds.
ADJOIN_API Value log2(const Value& x);
ADJOIN_API Value log10(const Value& x);
/// log(exp(a) + exp(b)), without overflow.
ADJOIN_API Value logaddexp(const Operand& a, const Operand& b);
/// sqrt(a² + b²), without overflow. Its derivative at the origin is 0.
ADJOIN_API Value hypot(const Operand& a, const Operand& b);

// The rest

ADJOIN_API Value positive(const Value& x);
/// Rounds toward 0.
ADJOIN_API Value trunc(const Value& x);
ADJOIN_API Value logical_xor(const Operand& a, const Operand& b);
/// `minimum(maximum(x, low), high)`, without the bounds that are absent.
ADJOIN_API Value clip(const Value& x, const std::optional<Operand>& low,
                      const std::optional<Operand>& high);

inline Value operator~(const Value& x) { return bitwise_invert(x); }
inline Value operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Value operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Value operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }

}  // namespace adjoin
