// Elementary functions of f32 and f64, written once in kernel IR for every back end and any number
// of lanes. NaN, infinities, signed zeros and subnormals behave as in C.
#pragma once

#include "kernel/builder.hpp"

namespace adjoin::kernel {

/// The most that a result differs from the exact one, in units in the last place.
struct UlpBound {
  double f32 = 0;
  double f64 = 0;
};

inline constexpr UlpBound kExpBound = {2, 1.5};
inline constexpr UlpBound kExp2Bound = {2, 1.5};
inline constexpr UlpBound kExpm1Bound = {2, 2.5};
inline constexpr UlpBound kLogBound = {1, 1};
inline constexpr UlpBound kLog1pBound = {1, 1};
/// A power that the dtype can hold, such as 3², is exact.
inline constexpr UlpBound kPowBound = {1.5, 1.5};
inline constexpr UlpBound kSinCosBound = {2.5, 3};
inline constexpr UlpBound kTanhBound = {3, 3};
inline constexpr UlpBound kErfBound = {6.5, 1.5};

Expr exp(Expr x);
/// The bits of `exp` in three quarters of its instructions, for an `x` that is NaN or at most 0.
Expr exp_of_nonpositive(Expr x);
/// 2^x in half the instructions of `exp`, except that it is 0 where x is below -125.5, or below
/// -1021.5 in f64. So it is never subnormal.
Expr exp2_or_zero(Expr x);
/// The same bits in fewer still, for an `x` of at most this magnitude.
Expr exp2_of_moderate(Expr x);
inline double greatest_moderate_exponent(DType dtype) { return dtype == DType::F32 ? 125 : 1021; }
Expr expm1(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr pow(Expr base, Expr exponent);
/// Both branch, to reduce huge arguments exactly.
Expr sin(Expr x);
Expr cos(Expr x);
Expr atan2(Expr y, Expr x);
/// Both stay within [-1, 1], and reach its ends.
Expr tanh(Expr x);
Expr erf(Expr x);

/// `max` of floats, for a `peak` that is not NaN and a result whose zero may have either sign. Its
/// `immediate` of 1 says so, and lets a device use its own maximum.
Expr running_max(Expr x, Expr peak);

}  // namespace adjoin::kernel
