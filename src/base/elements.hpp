// From a dtype to the C++ type of its elements, and from one such type to another.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "adjoin/dtype.hpp"
#include "base/fail.hpp"

namespace adjoin {

template <class T>
concept Half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// Calls `visitor` with a zero of the type that stores `dtype`.
template <class Visitor>
decltype(auto) dispatch(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Bool: return visitor(bool{});
    case DType::I8: return visitor(std::int8_t{});
    case DType::I16: return visitor(std::int16_t{});
    case DType::I32: return visitor(std::int32_t{});
    case DType::I64: return visitor(std::int64_t{});
    case DType::U8: return visitor(std::uint8_t{});
    case DType::U16: return visitor(std::uint16_t{});
    case DType::U32: return visitor(std::uint32_t{});
    case DType::U64: return visitor(std::uint64_t{});
    case DType::F16: return visitor(Float16{});
    case DType::BF16: return visitor(BFloat16{});
    case DType::F32: return visitor(float{});
    case DType::F64: return visitor(double{});
    default: break;
  }
  fail<DTypeError>("expected a dtype of real numbers, got {}", to_string(dtype));
}

/// The `convert` primitive on one element. Integers wrap. A float becomes an integer by truncation,
/// saturating, and NaN becomes 0. A half type is reached through f64.
template <Element To, Element From>
To convert_element(From value) {
  if constexpr (Half<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (Half<To>) {
    return To::from(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace adjoin
