// The Fourier transforms that graphs hold. All are linear, and each multiplies its result by the
// attribute `scale`.
#pragma once

#include <cstdint>
#include <span>

#include "ir/op.hpp"

namespace adjoin::signal {

/// The table that drives the tests.
std::span<const ir::OpDef* const> composites();

/// Of a complex value, along `axis`, with exp(sign * 2πi * j k / n).
Value fourier(const Value& z, std::int64_t axis, std::int64_t sign, double scale);

/// Frequencies 0 to n / 2 of the last axis of an f32 or f64 value.
Value half_spectrum(const Value& x, double scale);

/// The real signal of this length whose frequencies 0 to length / 2 are the last axis of `z`.
/// The imaginary parts that such a signal cannot have are ignored.
Value real_signal(const Value& z, std::int64_t length, double scale);

}  // namespace adjoin::signal
