// Elementary functions of f32 and f64, written once in kernel IR for every back end and any number
// of lanes. NaN, infinities, signed zeros and subnormals behave as in C.
#pragma once

#include "kernel/builder.hpp"

namespace adjoin::kernel {

Expr exp(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr pow(Expr base, Expr exponent);
Expr sin(Expr x);
Expr cos(Expr x);
Expr tanh(Expr x);
Expr erf(Expr x);

}  // namespace adjoin::kernel
