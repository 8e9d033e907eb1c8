// The fast Fourier transform as passes of butterflies, in Stockham's order: each pass reads one
// array and writes another, and the last leaves the frequencies sorted.
#pragma once

#include <cstdint>

#include "ir/op.hpp"

namespace adjoin::signal {

using std::int64_t;

/// One pass, on interleaved real and imaginary parts. Every back end runs it as an anchor.
/// Counted in complex numbers, x is [batch, radix, groups * width], the twiddles are
/// [radix - 1, groups], and the result is [batch, groups, radix * width]:
///
///   y[b, g, k, i] = twiddles[k - 1, g] * Σ_r x[b, r, g, i] * exp(sign * 2πi * r k / radix)
///
/// with a twiddle of 1 for k = 0. One group needs no twiddles. Attribute: `sign`, 1 or -1.
extern const ir::OpDef kButterflies;

struct Root {
  double real = 0;
  double imag = 0;
};

/// exp(2πi * k / n), for any k. Multiples of a right angle are exact.
Root unit_root(int64_t k, int64_t n);

/// Whether `length` has no prime factor that is too large for a butterfly.
bool is_smooth(int64_t length);

/// `scale` times the transform of the complex `z` along `axis`, whose extent is smooth.
Value by_butterflies(const Value& z, int64_t axis, int64_t sign, double scale);

}  // namespace adjoin::signal
