#include "adjoin/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>

#include "base/dtype_info.hpp"
#include "base/fail.hpp"

namespace adjoin {
namespace {

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::Bool, "bool", DTypeKind::Bool, 1},
    {DType::I8, "i8", DTypeKind::Signed, 1},
    {DType::I16, "i16", DTypeKind::Signed, 2},
    {DType::I32, "i32", DTypeKind::Signed, 4},
    {DType::I64, "i64", DTypeKind::Signed, 8},
    {DType::U8, "u8", DTypeKind::Unsigned, 1},
    {DType::U16, "u16", DTypeKind::Unsigned, 2},
    {DType::U32, "u32", DTypeKind::Unsigned, 4},
    {DType::U64, "u64", DTypeKind::Unsigned, 8},
    {DType::F16, "f16", DTypeKind::Float, 2},
    {DType::BF16, "bf16", DTypeKind::Float, 2},
    {DType::F32, "f32", DTypeKind::Float, 4},
    {DType::F64, "f64", DTypeKind::Float, 8},
    {DType::C64, "c64", DTypeKind::Complex, 8},
    {DType::C128, "c128", DTypeKind::Complex, 16},
    {DType::Q8_0, "q8_0", DTypeKind::Quantized, 34, 32},
    {DType::Q4_0, "q4_0", DTypeKind::Quantized, 18, 32},
    {DType::Q4_1, "q4_1", DTypeKind::Quantized, 20, 32},
    {DType::Q5_0, "q5_0", DTypeKind::Quantized, 22, 32},
    {DType::Q5_1, "q5_1", DTypeKind::Quantized, 24, 32},
    {DType::Q2_K, "q2_k", DTypeKind::Quantized, 84, 256},
    {DType::Q3_K, "q3_k", DTypeKind::Quantized, 110, 256},
    {DType::Q4_K, "q4_k", DTypeKind::Quantized, 144, 256},
    {DType::Q5_K, "q5_k", DTypeKind::Quantized, 176, 256},
    {DType::Q6_K, "q6_k", DTypeKind::Quantized, 210, 256},
});
constexpr auto kPlainCount = static_cast<std::size_t>(DType::Q8_0);

DType storage_of(Precision precision) {
  switch (precision) {
    case Precision::F32: return DType::F32;
    case Precision::F16: return DType::F16;
    case Precision::BF16: return DType::BF16;
  }
  fail<ArgumentError>("expected a precision, got the number {}", static_cast<int>(precision));
}

/// The 16-bit float with this many fraction bits that is nearest to `value`, ties to even.
/// It is all integer arithmetic, so the thread's rounding mode has no say.
std::uint16_t round_to_half(double value, int fraction_bits) {
  const int largest_exponent = (1 << (15 - fraction_bits)) - 1;
  const std::uint64_t infinity = static_cast<std::uint64_t>(largest_exponent) << fraction_bits;
  const std::uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) {
    return static_cast<std::uint16_t>(sign | infinity | (1U << (fraction_bits - 1)));
  }

  constexpr std::uint64_t kLeadingOne = std::uint64_t{1} << 52;
  const auto bits = std::bit_cast<std::uint64_t>(std::fabs(value));
  const int exponent = static_cast<int>(bits >> 52) - 1023 + (largest_exponent / 2);
  const int dropped_bits = 52 - fraction_bits + std::max(1 - exponent, 0);
  if (dropped_bits > 53) return static_cast<std::uint16_t>(sign);

  const std::uint64_t significand = kLeadingOne | (bits & (kLeadingOne - 1));
  const std::uint64_t is_odd = (significand >> dropped_bits) & 1;
  const std::uint64_t half_unit = std::uint64_t{1} << (dropped_bits - 1);
  const std::uint64_t rounded = (significand + half_unit - 1 + is_odd) >> dropped_bits;
  // The leading one, and any carry from rounding, add to the exponent.
  const auto exponent_field = static_cast<std::uint64_t>(std::max(exponent - 1, 0));
  const std::uint64_t magnitude = (exponent_field << fraction_bits) + rounded;
  return static_cast<std::uint16_t>(sign | std::min(magnitude, infinity));
}

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return std::span(kDTypes).first(kPlainCount); }

std::span<const DTypeInfo> quantized_dtypes() { return std::span(kDTypes).subspan(kPlainCount); }

const DTypeInfo& info_of(DType dtype) {
  const auto row = static_cast<std::size_t>(dtype);
  if (row >= kDTypes.size()) fail<DTypeError>("expected a dtype, got the number {}", row);
  return kDTypes[row];
}

Float16 Float16::from(double value) { return {round_to_half(value, 10)}; }

Float16::operator float() const {
  const std::uint32_t exponent = (bits >> 10U) & 0x1FU;
  const std::uint32_t fraction = bits & 0x3FFU;
  float magnitude = static_cast<float>(fraction) * 0x1p-24F;
  if (exponent != 0) {
    const std::uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + (127 - 15);
    magnitude = std::bit_cast<float>((wide_exponent << 23U) | (fraction << 13U));
  }
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

BFloat16 BFloat16::from(double value) { return {round_to_half(value, 7)}; }

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

std::string_view to_string(DType dtype) { return info_of(dtype).name; }

std::string_view to_string(Precision precision) { return to_string(storage_of(precision)); }

DType parse_dtype(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  std::string names;
  for (const DTypeInfo& info : kDTypes) names.append(names.empty() ? "" : ", ").append(info.name);
  fail<DTypeError>("expected a dtype ({}), got \"{}\"", names, name);
}

Precision parse_precision(std::string_view name) {
  for (const Precision precision : {Precision::F32, Precision::F16, Precision::BF16}) {
    if (to_string(precision) == name) return precision;
  }
  fail<ArgumentError>("expected a precision (f32, f16, bf16), got \"{}\"", name);
}

std::int64_t block_size(DType dtype) { return info_of(dtype).block_elements; }

std::int64_t size_bytes(DType dtype) { return info_of(dtype).block_bytes; }

std::int64_t size_bytes(Precision precision) { return size_bytes(storage_of(precision)); }

bool is_float(DType dtype) { return info_of(dtype).kind == DTypeKind::Float; }

bool is_complex(DType dtype) { return info_of(dtype).kind == DTypeKind::Complex; }

bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }

bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || info_of(dtype).kind == DTypeKind::Unsigned;
}

bool is_signed_integer(DType dtype) { return info_of(dtype).kind == DTypeKind::Signed; }

bool is_quantized(DType dtype) { return info_of(dtype).kind == DTypeKind::Quantized; }

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_quantized(a) || is_quantized(b)) {
    fail<DTypeError>("{} and {} have no common dtype; apply dequantize first", to_string(a),
                     to_string(b));
  }
  const bool is_ordered = info_of(a).kind <= info_of(b).kind;
  const DTypeInfo& low = info_of(is_ordered ? a : b);
  const DTypeInfo& high = info_of(is_ordered ? b : a);

  if (low.kind == high.kind) {
    if (is_half(a) && is_half(b)) return DType::F32;
    return low.block_bytes > high.block_bytes ? low.dtype : high.dtype;
  }
  if (low.dtype == DType::F64) return DType::C128;
  if (low.kind != DTypeKind::Unsigned || high.kind != DTypeKind::Signed) return high.dtype;

  const std::int64_t bytes = std::max(2 * low.block_bytes, high.block_bytes);
  for (const DTypeInfo& info : kDTypes) {
    if (info.kind == DTypeKind::Signed && info.block_bytes == bytes) return info.dtype;
  }
  return DType::F64;  // No integer holds both u64 and a signed type.
}

}  // namespace adjoin
