#include "compiler/elementwise.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "exec/runtime.hpp"
#include "kernel/math.hpp"
#include "kernel/math_support.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Expr;
using Operands = std::span<const Expr>;

int width_of(DType dtype) { return static_cast<int>(8 * size_bytes(dtype)); }
bool is_bool(Expr x) { return x.dtype() == DType::Bool; }
Expr is_nan(Expr x) { return not_equal(x, x); }

std::optional<std::uint64_t> known_bits(Expr x) {
  const kernel::Instruction& instruction = x.builder().instruction(x.id());
  if (instruction.opcode != kernel::Opcode::Constant) return std::nullopt;
  return static_cast<std::uint64_t>(instruction.immediate);
}

/// The value of a constant f32 or f64, and NaN for any other.
double known_real(Expr x) {
  const std::optional<std::uint64_t> bits = known_bits(x);
  if (!bits) return kernel::kNotANumber;
  return x.dtype() == DType::F64 ? std::bit_cast<double>(*bits)
                                 : std::bit_cast<float>(static_cast<std::uint32_t>(*bits));
}

// Conversions

Expr round_to_bf16(Expr single) {
  const Expr bits = kernel::bits_of(single);
  const Expr nearest = bits + 0x7fff + ((bits >> 16) & 1);
  // Rounding could carry a NaN over to a number, and truncating make it an infinity.
  const Expr quiet = bits | 0x40'0000;
  return bitcast(convert(select(is_nan(single), quiet, nearest) >> 16, DType::U16), DType::BF16);
}

/// An f64 truncated to f32, with its last bit set if that lost anything. Rounding this to a
/// narrower type gives what rounding the f64 would.
Expr round_to_odd(Expr x) {
  const Expr nearest = convert(x, DType::F32);
  const Expr back = convert(nearest, DType::F64);
  const Expr bits = kernel::bits_of(nearest);
  const Expr truncated = select(abs(back) > abs(x), bits - 1, bits);
  return bitcast(select(not_equal(back, x), truncated | 1, bits), DType::F32);
}

/// The same for an integer of 32 or 64 bits, by keeping no more bits than an f32 has. A device may
/// have no f64 to go through.
Expr round_integer_to_odd(Expr x) {
  const DType natural = width_of(x.dtype()) == 64 ? DType::U64 : DType::U32;
  const bool is_signed = is_signed_integer(x.dtype());
  const Expr size = bitcast(is_signed ? max(x, -x) : x, natural);
  const Expr exponent = convert(kernel::bits_of(convert(size, DType::F32)) >> 23, natural);
  const Expr spare = max(exponent, 127 + 23) - (127 + 23);
  const Expr kept = size >> spare;
  const Expr odd = (kept | convert(not_equal(kept << spare, size), natural)) << spare;
  const Expr single = convert(odd, DType::F32);
  return is_signed ? select(x < 0, -single, single) : single;
}

Expr to_half(Expr x, DType half) {
  Expr single = convert(x, DType::F32);
  if (x.dtype() == DType::F64) single = round_to_odd(x);
  if (is_integer(x.dtype()) && width_of(x.dtype()) > 16) single = round_integer_to_odd(x);
  return half == DType::F16 ? convert(single, half) : round_to_bf16(single);
}

Expr saturate(Expr x, DType integer) {
  const bool is_signed = is_signed_integer(integer);
  const int digits = width_of(integer) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, digits);
  const Expr greatest = x.builder().constant_bits({integer}, ~std::uint64_t{0} >> (64 - digits));
  const Expr truncated = convert(max(x, is_signed ? -limit : 0.0), integer);
  return select(x >= limit, greatest, is_signed ? select(is_nan(x), 0, truncated) : truncated);
}

Expr to_dtype(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  x = widen(x);
  if (dtype == DType::Bool) return not_equal(x, 0);
  if (is_half(dtype)) return to_half(x, dtype);
  return is_float(x.dtype()) && is_integer(dtype) ? saturate(x, dtype) : convert(x, dtype);
}

// Arithmetic

Expr magnitude(Expr x) {
  if (is_float(x.dtype())) return abs(x);
  return is_signed_integer(x.dtype()) ? max(x, -x) : x;
}

Expr sign(Expr x) {
  if (is_bool(x)) return x;
  // Adding 0 turns -0 into 0.
  if (is_float(x.dtype())) return select(x > 0, 1, select(x < 0, -1, x + 0));
  return min(is_signed_integer(x.dtype()) ? max(x, -1) : x, 1);
}

Expr multiply(Expr a, Expr b) { return is_bool(a) ? a & b : a * b; }

Expr multiply_or_zero(Expr a, Expr b) {
  const auto is_ordinary = [](Expr x) {
    return std::isfinite(known_real(x)) && known_real(x) != 0;
  };
  const Expr product = multiply(a, b);
  if (!is_float(a.dtype()) || a.id() == b.id() || is_ordinary(a) || is_ordinary(b)) return product;
  // A comparison's mask, read as a float, is 0 where the product is NaN, and elsewhere a NaN that
  // equals nothing. That saves combining it with the two tests for zero.
  const Expr all_ones = a.builder().constant_bits({kernel::format_of(a).bits}, ~std::uint64_t{0});
  const Expr probe = bitcast(select(equal(product, product), all_ones, 0), a.dtype());
  return select(equal(a, probe) | equal(b, probe), 0, product);
}

/// `choose` gives its second operand at a tie and if either is NaN. This gives any NaN instead.
Expr extremum(Expr (*choose)(kernel::Argument, kernel::Argument), Expr a, Expr b) {
  if (!is_float(a.dtype()) || !std::isnan(known_real(a))) return choose(a, b);
  // With the operands swapped, only a tie of zeros could show.
  if (known_bits(b) == 0) return choose(b, a) + 0;
  if (std::abs(known_real(b)) > 0) return choose(b, a);
  return select(is_nan(a), a, choose(a, b));
}

/// The quotient rounded down, and the remainder with the divisor's sign.
struct Division {
  Expr quotient;
  Expr remainder;
};

Expr signs_differ(Expr remainder, Expr divisor) {
  return not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

Division divide_integers(Expr a, Expr b) {
  const Expr is_zero = equal(b, 0);
  if (!is_signed_integer(a.dtype())) {
    const Expr safe = max(b, 1);
    return {select(is_zero, 0, a / safe), a % safe};
  }
  // Both 0 and -1 can trap. For either, the quotient is a * b and the remainder that of 1.
  const Expr may_trap = is_zero | equal(b, -1);
  const Expr safe = select(may_trap, 1, b);
  const Expr quotient = a / safe;
  const Expr remainder = a - (quotient * safe);
  const Expr rounded_up = signs_differ(remainder, b);
  return {select(may_trap, a * b, select(rounded_up, quotient - 1, quotient)),
          select(rounded_up, remainder + b, remainder)};
}

/// The quotient is derived from the exact remainder, so that the two agree, as in NumPy.
Division divide_reals(Expr a, Expr b) {
  const auto zero_signed_as = [](Expr x) {
    return kernel::flip_sign(constant_like(x, 0), kernel::bits_of(x));
  };
  const Expr remainder = a % b;
  const Expr rounded_up = signs_differ(remainder, b);
  const Expr truncated = (a - remainder) / b;
  const Expr nearly_whole = select(rounded_up, truncated - 1, truncated);
  const Expr below = floor(nearly_whole);
  const Expr whole = select(nearly_whole - below > 0.5, below + 1, below);
  return {
      select(equal(b, 0), a / b, select(equal(nearly_whole, 0), zero_signed_as(a / b), whole)),
      select(equal(remainder, 0), zero_signed_as(b), select(rounded_up, remainder + b, remainder))};
}

Division divide_down(Expr a, Expr b) {
  return is_float(a.dtype()) ? divide_reals(a, b) : divide_integers(a, b);
}

Expr integer_power(Expr base, Expr exponent) {
  const int lanes = std::max(base.lanes(), exponent.lanes());
  const std::optional<std::uint64_t> known = known_bits(exponent);
  const int steps = known ? static_cast<int>(std::bit_width(*known)) : width_of(base.dtype());
  const kernel::Variable power(splat(constant_like(base, 1), lanes));
  const kernel::Variable square(base);
  const kernel::Variable bits(exponent);
  base.builder().loop(0, steps, [&](const kernel::Index&) {
    const Expr factor = square.get();
    power.set(power.get() * select(equal(bits.get() & 1, 0), 1, factor));
    square.set(factor * factor);
    bits.set(bits.get() >> 1);
  });
  if (!is_signed_integer(base.dtype())) return power.get();
  // The powers of ±1 depend on the exponent's last bit alone, whatever its sign.
  return select((exponent < 0) & not_equal(magnitude(base), 1), 0, power.get());
}

/// Whether a shift by `count` leaves any of the operand's bits. A negative count leaves none.
Expr is_partial_shift(Expr count) { return equal(count & (width_of(count.dtype()) - 1), count); }

bool is_known_partial_shift(Expr count) {
  const std::optional<std::uint64_t> known = known_bits(count);
  return known && *known < width_of(count.dtype());
}

Expr shift_left(Expr x, Expr count) {
  if (is_known_partial_shift(count)) return x << count;
  return select(is_partial_shift(count), x << (count & (width_of(x.dtype()) - 1)), 0);
}

Expr shift_right(Expr x, Expr count) {
  if (is_known_partial_shift(count)) return x >> count;
  const Expr shifted = x >> select(is_partial_shift(count), count, width_of(x.dtype()) - 1);
  return is_signed_integer(x.dtype()) ? shifted : select(is_partial_shift(count), shifted, 0);
}

Expr check_index(Expr index, Expr extent) {
  const Expr from_start = select(index < 0, index + extent, index);
  index.builder().fault(bitcast(from_start, DType::U64) >= bitcast(extent, DType::U64), index,
                        extent);
  return from_start;
}

/// `limit` is the least magnitude that rounds to infinity.
Expr check_range(Expr x, double limit, std::int64_t extent) {
  kernel::Builder& builder = x.builder();
  builder.fault((abs(x) >= limit) & (abs(x) < kernel::kInfinity),
                convert(kernel::bits_of(x), DType::I64), builder.constant({DType::I64}, extent));
  return x;
}

/// The code of a primitive. No operand is a half, and the result is converted to its dtype.
struct Lowering {
  std::string_view name;
  Expr (*emit)(Operands x);
};

constexpr auto kLowerings = std::to_array<Lowering>({
    {"convert", [](Operands x) { return x[0]; }},
    {"negative", [](Operands x) { return -x[0]; }},
    {"abs", [](Operands x) { return magnitude(x[0]); }},
    {"sign", [](Operands x) { return sign(x[0]); }},
    {"sqrt", [](Operands x) { return sqrt(x[0]); }},
    {"exp", [](Operands x) { return exp(x[0]); }},
    {"expm1", [](Operands x) { return expm1(x[0]); }},
    {"log", [](Operands x) { return log(x[0]); }},
    {"log1p", [](Operands x) { return log1p(x[0]); }},
    {"sin", [](Operands x) { return sin(x[0]); }},
    {"cos", [](Operands x) { return cos(x[0]); }},
    {"atan2", [](Operands x) { return atan2(x[0], x[1]); }},
    {"tanh", [](Operands x) { return tanh(x[0]); }},
    {"erf", [](Operands x) { return erf(x[0]); }},
    {"floor", [](Operands x) { return is_float(x[0].dtype()) ? floor(x[0]) : x[0]; }},
    {"ceil", [](Operands x) { return is_float(x[0].dtype()) ? -floor(-x[0]) : x[0]; }},
    {"round", [](Operands x) { return is_float(x[0].dtype()) ? round(x[0]) : x[0]; }},
    {"logical_not", [](Operands x) { return logical_not(x[0]); }},
    {"add", [](Operands x) { return is_bool(x[0]) ? x[0] | x[1] : x[0] + x[1]; }},
    {"subtract", [](Operands x) { return x[0] - x[1]; }},
    {"multiply", [](Operands x) { return multiply(x[0], x[1]); }},
    {"multiply_or_zero", [](Operands x) { return multiply_or_zero(x[0], x[1]); }},
    {"divide", [](Operands x) { return x[0] / x[1]; }},
    {"floor_divide", [](Operands x) { return divide_down(x[0], x[1]).quotient; }},
    {"remainder", [](Operands x) { return divide_down(x[0], x[1]).remainder; }},
    {"pow",
     [](Operands x) {
       return is_float(x[0].dtype()) ? pow(x[0], x[1]) : integer_power(x[0], x[1]);
     }},
    {"maximum",
     [](Operands x) { return is_bool(x[0]) ? x[0] | x[1] : extremum(kernel::max, x[0], x[1]); }},
    {"minimum",
     [](Operands x) { return is_bool(x[0]) ? x[0] & x[1] : extremum(kernel::min, x[0], x[1]); }},
    {"equal",
     [](Operands x) { return is_bool(x[0]) ? logical_not(x[0] ^ x[1]) : equal(x[0], x[1]); }},
    {"not_equal", [](Operands x) { return is_bool(x[0]) ? x[0] ^ x[1] : not_equal(x[0], x[1]); }},
    {"less", [](Operands x) { return is_bool(x[0]) ? logical_not(x[0]) & x[1] : x[0] < x[1]; }},
    {"less_equal",
     [](Operands x) { return is_bool(x[0]) ? logical_not(x[0]) | x[1] : x[0] <= x[1]; }},
    {"logical_and", [](Operands x) { return x[0] & x[1]; }},
    {"logical_or", [](Operands x) { return x[0] | x[1]; }},
    {"bitwise_and", [](Operands x) { return x[0] & x[1]; }},
    {"bitwise_or", [](Operands x) { return x[0] | x[1]; }},
    {"bitwise_xor", [](Operands x) { return x[0] ^ x[1]; }},
    {"bitwise_left_shift", [](Operands x) { return shift_left(x[0], x[1]); }},
    {"bitwise_right_shift", [](Operands x) { return shift_right(x[0], x[1]); }},
    {"select", [](Operands x) { return select(x[0], x[1], x[2]); }},
    {"check_index", [](Operands x) { return check_index(x[0], x[1]); }},
    {"check_f16_range",
     [](Operands x) { return check_range(x[0], 65520, exec::IndexFault::kBeyondF16); }},
    {"check_bf16_range",
     [](Operands x) { return check_range(x[0], 0x1.ffp127, exec::IndexFault::kBeyondBF16); }},
});

}  // namespace

Expr widen(Expr x) {
  if (x.dtype() == DType::F16) return convert(x, DType::F32);
  if (x.dtype() != DType::BF16) return x;
  return bitcast(convert(bitcast(x, DType::U16), DType::U32) << 16, DType::F32);
}

Expr emit_elementwise(const ir::OpDef& op, std::span<const Expr> operands, DType result) {
  if (op.name == "bitcast") return bitcast(operands[0], result);
  const auto lowering = std::ranges::find(kLowerings, op.name, &Lowering::name);
  if (lowering == kLowerings.end()) {
    fail<UnsupportedError>("{}: no kernel code is known for this operation", op.name);
  }
  std::vector<Expr> wide(operands.size());
  std::ranges::transform(operands, wide.begin(), widen);
  return to_dtype(lowering->emit(wide), result);
}

}  // namespace adjoin::compiler
