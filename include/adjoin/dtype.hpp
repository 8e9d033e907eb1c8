// Element types, and the precision that a program computes in.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "adjoin/export.hpp"

namespace adjoin {

/// Later releases add values at the end, so give a `switch` over these a default.
enum class DType : std::uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  C64,   ///< A complex number: two f32, the real part first.
  C128,  ///< Two f64.

  // Quantised: blocks of 32 or (with K) 256 elements along the last axis, laid out as in a GGUF
  // file. See adjoin/quantize.hpp.
  // NOLINTBEGIN(readability-identifier-naming): the formats are known by these names.
  Q8_0,
  Q4_0,
  Q4_1,
  Q5_0,
  Q5_1,
  Q2_K,
  Q3_K,
  Q4_K,
  Q5_K,
  Q6_K,
  // NOLINTEND(readability-identifier-naming)
};

/// How a graph's f32 values are stored and multiplied.
enum class Precision : std::uint8_t { F32, F16, BF16 };

/// An IEEE 754 binary16 number, for storage.
struct ADJOIN_API Float16 {
  std::uint16_t bits = 0;

  /// Rounds to nearest, ties to even.
  static Float16 from(double value);
  explicit operator float() const;
};

/// The upper half of an f32, for storage.
struct ADJOIN_API BFloat16 {
  std::uint16_t bits = 0;

  /// Rounds to nearest, ties to even.
  static BFloat16 from(double value);
  explicit operator float() const;
};

/// "bool", "i8", ..., "bf16", "f32", "f64", "c64", "c128", "q8_0", ..., "q6_k".
ADJOIN_API std::string_view to_string(DType dtype);
ADJOIN_API std::string_view to_string(Precision precision);
ADJOIN_API DType parse_dtype(std::string_view name);
ADJOIN_API Precision parse_precision(std::string_view name);

/// How many elements are stored together: 1, unless the dtype is quantised.
ADJOIN_API std::int64_t block_size(DType dtype);
/// Of one element, or of one block of a quantised dtype.
ADJOIN_API std::int64_t size_bytes(DType dtype);
ADJOIN_API std::int64_t size_bytes(Precision precision);

/// Real, not complex.
ADJOIN_API bool is_float(DType dtype);
ADJOIN_API bool is_complex(DType dtype);
/// Float or complex: the dtypes that have derivatives.
ADJOIN_API bool is_inexact(DType dtype);
/// Signed or unsigned, but not bool.
ADJOIN_API bool is_integer(DType dtype);
ADJOIN_API bool is_signed_integer(DType dtype);
ADJOIN_API bool is_quantized(DType dtype);

/// The type that two arrays meet in, by JAX's lattice with 64-bit types on. Throws
/// DTypeError if a quantised dtype meets another.
ADJOIN_API DType promote(DType a, DType b);

/// `std::complex` of float or double, described so that this header need not include it.
template <class T>
concept ComplexElement = std::is_floating_point_v<typename T::value_type> && sizeof(T) <= 16 &&
                         sizeof(T) == 2 * sizeof(typename T::value_type) && requires(T number) {
                           number.real();
                           number.imag();
                         };

/// A C++ type that an array's elements can be read as.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<T, Float16> ||
                  std::is_same_v<T, BFloat16> || ComplexElement<T>;

template <Element T>
consteval DType dtype_of() {
  using enum DType;
  if constexpr (std::is_same_v<T, bool>) {
    return Bool;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return F16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return BF16;
  } else if constexpr (ComplexElement<T>) {
    return sizeof(T) == 8 ? C64 : C128;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? F32 : F64;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? I8 : U8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? I16 : U16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? I32 : U32;
  } else {
    return std::is_signed_v<T> ? I64 : U64;
  }
}

}  // namespace adjoin
