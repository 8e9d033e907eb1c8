// Evaluation happens in three wide types, whatever the dtype: f64 for floats, i64 for signed
// integers and u64 for the rest. Narrowing wraps an integer, and rounds a float once; f64 has
// enough digits that + - * / and sqrt then give the bits of the narrow operation.
#pragma once

#include <cstdint>
#include <vector>

#include "adjoin/array.hpp"

namespace adjoin::ops {

/// Calls `visitor` with a zero of the wide type for `dtype`.
template <class Visitor>
void dispatch_wide(DType dtype, const Visitor& visitor) {
  if (is_float(dtype)) return visitor(double{});
  if (is_signed_integer(dtype)) return visitor(std::int64_t{});
  return visitor(std::uint64_t{});
}

template <class Wide>
std::vector<Wide> widen(const Array& array);

template <class Wide>
void narrow(const std::vector<Wide>& elements, Array& target);

/// The type in which sums and products of `Wide` wrap without undefined behaviour.
template <class Wide>
using Wrapping = std::conditional_t<std::is_integral_v<Wide>, std::uint64_t, Wide>;

/// Calls `visitor` with a zero of `Wrapping` for `dtype`.
template <class Visitor>
void dispatch_wrapping(DType dtype, const Visitor& visitor) {
  return is_float(dtype) ? visitor(double{}) : visitor(std::uint64_t{});
}

}  // namespace adjoin::ops
