// What the elementary functions share: the layout of floats, and polynomials.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "base/fail.hpp"
#include "kernel/builder.hpp"

namespace adjoin::kernel {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

struct FloatFormat {
  /// The unsigned and the signed integer of the same width.
  DType bits = DType::U32;
  DType signed_bits = DType::I32;
  int width = 32;
  int fraction_bits = 23;
  int bias = 127;

  /// Adding this to a far smaller number rounds it to an integer, held in the sum's low bits.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
  double least_normal() const { return std::ldexp(1.0, 1 - bias); }
  int64_t fraction_mask() const { return (int64_t{1} << fraction_bits) - 1; }
};

inline FloatFormat format_of(Expr x) {
  if (x.dtype() == DType::F64) return {DType::U64, DType::I64, 64, 52, 1023};
  ensure(x.dtype() == DType::F32, "an elementary function is applied to f32 or f64");
  return {};
}

inline Expr bits_of(Expr x) { return bitcast(x, format_of(x).bits); }

/// Whether the sign bit is set. Selecting on it costs x86 no comparison.
inline Expr has_sign(Expr x) { return bitcast(x, format_of(x).signed_bits) < 0; }

/// `x`, negated where the top bit of the unsigned `bits` is set.
inline Expr flip_sign(Expr x, Expr bits) {
  return bitcast(bits_of(x) ^ (bits & bits_of(constant_like(x, -0.0))), x.dtype());
}

/// Horner's rule, with the coefficients lowest first and each multiplied by `scale`.
inline Expr polynomial(Expr x, std::span<const double> coefficients, double scale = 1) {
  Expr sum = constant_like(x, coefficients.back() * scale);
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = fma(sum, x, coefficients[i] * scale);
  }
  return sum;
}

}  // namespace adjoin::kernel
