// Further elementwise operations: on bits, and the rarer functions of real numbers.
// Operands broadcast and promote as those of ops.hpp do.
#pragma once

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

inline Value operator~(const Value& x) { return bitwise_invert(x); }
inline Value operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Value operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Value operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }

}  // namespace adjoin
