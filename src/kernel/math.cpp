// Exponentials, logarithms and the functions made of them. Clamps put their constant first, since
// `min` and `max` then let NaN through.
#include "kernel/math.hpp"

#include <algorithm>
#include <numbers>

#include "kernel/math_constants.hpp"
#include "kernel/math_support.hpp"

namespace adjoin::kernel {
namespace {

/// The unevaluated sum of a float and a much smaller one, with about twice a float's precision.
struct DoubleWord {
  Expr high;
  Expr low;
};

DoubleWord double_word(Expr like, std::span<const double> parts) {
  return {constant_like(like, parts[0]), constant_like(like, parts[1])};
}

/// Exact if `large` is 0 or has the greater exponent.
DoubleWord ordered_sum(Expr large, Expr small) {
  const Expr sum = large + small;
  return {sum, (large - sum) + small};
}

DoubleWord ordered_sum(DoubleWord large, DoubleWord small) {
  const auto [high, low] = ordered_sum(large.high, small.high);
  return {high, low + (large.low + small.low)};
}

DoubleWord product(DoubleWord a, Expr b) {
  const Expr high = a.high * b;
  return {high, fma(a.low, b, fma(a.high, b, -high))};
}

DoubleWord product(DoubleWord a, DoubleWord b) {
  const auto [high, low] = product(a, b.high);
  return {high, fma(a.high, b.low, low)};
}

// Exponentials

/// Below this exp rounds to 0, and above the next to infinity.
double exp_floor(Expr x) { return x.dtype() == DType::F32 ? -110 : -750; }
double exp_ceiling(Expr x) { return x.dtype() == DType::F32 ? 89 : 710; }

/// A shift that brings 2^n among the normal numbers for every n of one sign that exp meets.
int exponent_shift(Expr x) { return (format_of(x).bias + 1) / 2; }

/// x = n ln 2 + r, with an integer n and |r| ≤ ln 2 / 2.
struct ExpReduction {
  /// The bits of 2^(n + offset), modulo the width.
  Expr power;
  /// r as a sum: `exact` + `n` * `correction`.
  Expr exact;
  Expr n;
  double correction = 0;

  Expr r() const { return fma(n, correction, exact); }
};

ExpReduction reduce_for_exp(Expr x, int offset) {
  const FloatFormat format = format_of(x);
  const double rounder = format.rounder() + format.bias + offset;
  const Expr rounded = fma(x, std::numbers::log2e, rounder);
  const Expr n = rounded - rounder;
  const std::span<const double> ln2 = kLn2[x.dtype()];
  return {bits_of(rounded) << format.fraction_bits, fma(n, -ln2[0], x), n, -ln2[1]};
}

/// `scale` * exp r, for a reduced r and a power of two.
Expr reduced_exp(Expr r, double scale) {
  return fma(polynomial(r, kExp[r.dtype()], scale), r, scale);
}

/// `scale` * 2^r, for |r| ≤ 1 / 2 and a power of two.
Expr reduced_exp2(Expr r, double scale) {
  return fma(polynomial(r, kExp2[r.dtype()], scale), r, scale);
}

/// `value` * 2^n, where n has the sign of `x`. Two factors reach both subnormals and infinity.
Expr scale_by(Expr value, Expr power, Expr x) {
  const int shift = exponent_shift(x);
  const Expr second =
      select(has_sign(x), constant_like(x, std::ldexp(1.0, -shift)), std::ldexp(1.0, shift));
  return value * bitcast(power - bits_of(second), x.dtype()) * second;
}

/// exp(x + `x.low`), in error by little more than its last rounding.
Expr long_exp(DoubleWord x) {
  const Expr clamped = min(exp_ceiling(x.high), max(exp_floor(x.high), x.high));
  const ExpReduction reduction = reduce_for_exp(clamped, format_of(clamped).bias);
  // Beside an overflowing high word, the low one means nothing.
  const Expr low = select(equal(clamped, x.high), x.low, 0);
  const DoubleWord r = ordered_sum(reduction.exact, fma(reduction.n, reduction.correction, low));
  const DoubleWord linear = ordered_sum(constant_like(clamped, 1), r.high);
  const Expr rest = fma(r.high * r.high, polynomial(r.high, kExpm1[clamped.dtype()]),
                        fma(r.low, linear.high, linear.low));
  return scale_by(linear.high + rest, reduction.power, clamped);
}

/// `scale` * (exp x - 1), for a `scale` of 2^`offset` that keeps `scale` * exp x normal.
Expr scaled_expm1(Expr x, int offset) {
  const ExpReduction reduction = reduce_for_exp(x, offset);
  const Expr r = reduction.r();
  const Expr power = bitcast(reduction.power, x.dtype());
  return fma(power, fma(r * r, polynomial(r, kExpm1[x.dtype()]), r),
             power - std::ldexp(1.0, offset));
}

// Logarithms

/// x = 2^`exponent` (1 + `fraction`), with 1 + `fraction` in [√½, √2).
struct LogReduction {
  Expr exponent;
  Expr fraction;
};

/// For a positive, finite `x`.
LogReduction reduce_for_log(Expr x) {
  const FloatFormat format = format_of(x);
  const Expr is_subnormal = x < format.least_normal();
  const Expr normal = select(is_subnormal, x * std::ldexp(1.0, format.width), x);
  // Moving √½ to 1 carries into the exponent exactly where the significand passes √2.
  const Expr root_half = bits_of(constant_like(x, std::numbers::sqrt2 / 2));
  const Expr moved = bits_of(normal) + (bits_of(constant_like(x, 1)) - root_half);
  const Expr rounder = constant_like(x, format.rounder());
  const Expr biased = bitcast((moved >> format.fraction_bits) | bits_of(rounder), x.dtype());
  const Expr bias = rounder + format.bias;
  return {biased - select(is_subnormal, bias + format.width, bias),
          bitcast((moved & format.fraction_mask()) + root_half, x.dtype()) - 1};
}

/// `value` where `x` is positive and finite, and elsewhere log x.
Expr with_log_limits(Expr value, Expr x) {
  const Expr limit = select(equal(x, 0), -kInfinity, select(x < 0, kNotANumber, x));
  return select((x > 0) & (x < kInfinity), value, limit);
}

/// log x + `addend`, which is null or of the order of a rounding error.
Expr log_plus(Expr x, Expr addend) {
  const auto [exponent, f] = reduce_for_log(x);
  // log(1 + f) = 2 atanh s. As 2s = f - f²/2 + s f²/2, the rounding of s hardly shows.
  const Expr s = f / (f + 2);
  const Expr z = s * s;
  const Expr half_square = f * 0.5 * f;
  const std::span<const double> ln2 = kLn2[x.dtype()];
  const Expr least = addend ? fma(exponent, ln2[1], addend) : exponent * ln2[1];
  const Expr tail = fma(s, fma(z, polynomial(z, kLog[x.dtype()]), half_square), least);
  return with_log_limits(fma(exponent, ln2[0], f - (half_square - tail)), x);
}

/// log x with about ten more bits than a float has: those that exp loses at the ends of its range.
DoubleWord long_log(Expr x) {
  const DType dtype = x.dtype();
  const auto [exponent, f] = reduce_for_log(x);
  const DoubleWord divisor = ordered_sum(constant_like(x, 2), f);
  const Expr quotient = f / divisor.high;
  const Expr residual = fma(-quotient, divisor.low, fma(-quotient, divisor.high, f));
  const DoubleWord s = {quotient, residual / divisor.high};
  const DoubleWord z = product(s, s);

  const DoubleWord two_thirds = double_word(x, kTwoThirds[dtype]);
  const DoubleWord series = ordered_sum(
      two_thirds.high, fma(z.high, polynomial(z.high, kLongLog[dtype]), two_thirds.low));
  const DoubleWord reduced =
      ordered_sum(DoubleWord{s.high * 2, s.low * 2}, product(product(z, s), series));
  const DoubleWord sum = ordered_sum(product(double_word(x, kLn2[dtype]), exponent), reduced);
  return {with_log_limits(sum.high, x), sum.low};
}

}  // namespace

Expr exp(Expr x) {
  const Expr clamped = min(exp_ceiling(x), max(exp_floor(x), x));
  const ExpReduction reduction = reduce_for_exp(clamped, format_of(x).bias);
  return scale_by(reduced_exp(reduction.r(), 1), reduction.power, clamped);
}

Expr exp_of_nonpositive(Expr x) {
  const int shift = exponent_shift(x);
  const ExpReduction reduction = reduce_for_exp(max(exp_floor(x), x), shift);
  return reduced_exp(reduction.r(), std::ldexp(1.0, -shift)) * bitcast(reduction.power, x.dtype());
}

Expr exp2_or_zero(Expr x) {
  const FloatFormat format = format_of(x);
  const Expr clamped = min(format.bias + 1, max(1 - format.bias, x));
  // Halved, 2^n is finite for every n, and 0 for the least.
  const double rounder = format.rounder() + format.bias - 1;
  const Expr rounded = clamped + rounder;
  const Expr half_power = bitcast(bits_of(rounded) << format.fraction_bits, x.dtype());
  return reduced_exp2(clamped - (rounded - rounder), 2) * half_power;
}

Expr exp2_of_moderate(Expr x) {
  const FloatFormat format = format_of(x);
  const Expr rounded = x + format.rounder();
  const Expr near_one = reduced_exp2(x - (rounded - format.rounder()), 1);
  return bitcast(bits_of(near_one) + (bits_of(rounded) << format.fraction_bits), x.dtype());
}

Expr expm1(Expr x) {
  // Halved, 2^n stays finite wherever the result does. Below -40 the result is -1.
  const Expr half = scaled_expm1(min(exp_ceiling(x), max(-40, x)), -1);
  return select(abs(x) < 0x1p-60, x, half + half);
}

Expr log(Expr x) { return log_plus(x, {}); }

Expr log1p(Expr x) {
  // To first order, the logarithm grows by what rounding took from the sum, over the sum.
  const Expr sum = x + 1;
  return select(equal(sum, 1), x, log_plus(sum, (x - (sum - 1)) / sum));
}

Expr pow(Expr base, Expr exponent) {
  const Expr size = abs(base);
  const Expr power = long_exp(product(long_log(size), exponent));

  const Expr is_whole = equal(floor(exponent), exponent);
  const Expr half = exponent * 0.5;
  const Expr is_odd = is_whole & not_equal(floor(half), half);
  // The exponent of a base of ±1 may be infinite, and that of 1 even NaN.
  const Expr is_one = equal(exponent, 0) | equal(base, 1) | (equal(size, 1) & is_whole);
  const Expr magnitude = select(is_one, 1, power);
  const Expr is_complex = (base < 0) & (size < kInfinity) & logical_not(is_whole);
  return select(is_complex, kNotANumber,
                select(is_odd, flip_sign(magnitude, bits_of(base)), magnitude));
}

Expr tanh(Expr x) {
  // From 20 on, adding 2 no longer changes the dividend.
  const Expr dividend = scaled_expm1(min(20, abs(x)) * 2, 0);
  return flip_sign(dividend / (dividend + 2), bits_of(x));
}

Expr running_max(Expr x, Expr peak) {
  const int lanes = std::max(x.lanes(), peak.lanes());
  return x.builder().emit(
      {Opcode::Max, {x.dtype(), lanes}, {splat(x, lanes).id(), splat(peak, lanes).id(), -1}, 1});
}

Expr erf(Expr x) {
  if (x.dtype() == DType::F32) {
    // Past the range of the fit, the quotient grows in proportion to x and is clamped.
    const Expr z = min(3.8 * 3.8, x * x);
    const Expr dividend = x * polynomial(z, kErfDividend);
    // The divisor is moderate, as the immediate promises.
    const Expr quotient = x.builder().emit(
        {Opcode::Divide, x.type(), {dividend.id(), polynomial(z, kErfDivisor).id(), -1}, 1});
    return min(1, max(-1, quotient));
  }
  const Expr size = min(6, abs(x));
  const Expr near = fma(size, polynomial(size * size, kErfNear), size);
  const Expr far = 1 - exp_of_nonpositive(polynomial(size - 1, kErfFar));
  return flip_sign(select(size < 1, near, far), bits_of(x));
}

}  // namespace adjoin::kernel
