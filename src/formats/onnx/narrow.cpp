#include "formats/onnx/narrow.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "adjoin/elementwise.hpp"
#include "base/dtype_info.hpp"
#include "formats/onnx/building_blocks.hpp"

namespace adjoin::onnx {
namespace {

using Kind = NarrowType::Kind;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr auto kTypes = std::to_array<NarrowType>({
    {17, "float8e4m3fn", DType::F16, Kind::NanOnly, 8, 3, 7},
    {18, "float8e4m3fnuz", DType::F16, Kind::UnsignedZero, 8, 3, 8},
    {19, "float8e5m2", DType::F16, Kind::Ieee, 8, 2, 15},
    {20, "float8e5m2fnuz", DType::F16, Kind::UnsignedZero, 8, 2, 16},
    {21, "uint4", DType::U8, Kind::Integer, 4},
    {22, "int4", DType::I8, Kind::Integer, 4},
    {23, "float4e2m1", DType::F16, Kind::Finite, 4, 1, 1},
    {24, "float8e8m0", DType::F32, Kind::PowerOfTwo, 8, 0, 127},
    {25, "uint2", DType::U8, Kind::Integer, 2},
    {26, "int2", DType::I8, Kind::Integer, 2},
    {27, "float6e2m3", DType::F16, Kind::Finite, 6, 3, 1},
    {28, "float6e3m2", DType::F16, Kind::Finite, 6, 2, 3},
});

double decode(const NarrowType& type, int pattern) {
  const int sign = 1 << (type.bits - 1);
  if (type.kind == Kind::Integer)
    return is_signed_integer(type.holder) ? (pattern ^ sign) - sign : pattern;
  if (type.kind == Kind::PowerOfTwo)
    return pattern == (2 * sign) - 1 ? kNan : std::ldexp(1.0, pattern - type.bias);

  const int magnitude = pattern & (sign - 1);
  const int exponent = magnitude >> type.fraction_bits;
  const int one = 1 << type.fraction_bits;
  const int fraction = magnitude % one;
  double value = std::ldexp(exponent == 0 ? fraction : one + fraction,
                            std::max(exponent, 1) - type.bias - type.fraction_bits);
  if (type.kind == Kind::Ieee && magnitude >= sign - one) value = fraction == 0 ? kInfinity : kNan;
  if (type.kind == Kind::NanOnly && magnitude == sign - 1) value = kNan;
  if (type.kind == Kind::UnsignedZero && pattern == sign) value = kNan;
  return pattern >= sign ? -value : value;
}

/// The least and the greatest finite values.
std::pair<double, double> range_of(const NarrowType& type) {
  std::vector<double> numbers;
  for (int pattern = 0; pattern < 1 << type.bits; ++pattern) {
    if (const double value = decode(type, pattern); std::isfinite(value)) numbers.push_back(value);
  }
  return {std::ranges::min(numbers), std::ranges::max(numbers)};
}

/// The greatest power of two that is at most |x|, or 0 for a subnormal number.
Value binade_of(const Value& x) {
  const DType bits = x.dtype() == DType::F64 ? DType::U64 : DType::U32;
  return bitcast(bitwise_and(bitcast(x, bits), bitcast(full_like(x, kInfinity), bits)), x.dtype());
}

Value to_integer(const Value& x, const NarrowType& type, bool saturates) {
  const auto least = static_cast<int>(range_of(type).first);
  const int span = (1 << type.bits) - 1;
  const Value whole = astype(x, x.dtype() == DType::U64 ? DType::U8 : DType::I64);
  const Value number = astype(saturates ? clip(whole, least, least + span) : whole, DType::I32);
  return bitwise_and(number - least, span) + least;
}

Value to_power_of_two(const Value& x, const NarrowType& type, const Rounding& rounding) {
  const auto [least, most] = range_of(type);
  const Value inside = clip(x, least, most);
  Value power = maximum(binade_of(inside), least);
  if (rounding.direction == "up") power = where(inside > power, 2 * power, power);
  if (rounding.direction == "nearest") power = where(inside >= 1.5 * power, 2 * power, power);
  return where(rounding.saturates ? isnan(x) : not_equal(inside, x), kNan, power);
}

Value to_float(const Value& x, const NarrowType& type, bool saturates) {
  const double most = range_of(type).second;
  const double bound = saturates || type.kind == Kind::Finite ? most : 2 * most;
  const Value inside = clip(x, -bound, bound);
  const Value spacing = maximum(binade_of(inside), std::ldexp(1.0, 1 - type.bias)) *
                        std::ldexp(1.0, -type.fraction_bits);
  const Value y = round(inside / spacing) * spacing;
  if (type.kind == Kind::Finite) return where(isnan(y), 0, y);
  return where(abs(y) > most, y * (type.kind == Kind::Ieee ? kInfinity : kNan),
               type.kind == Kind::UnsignedZero ? where(equal(y, 0), 0, y) : y);
}

}  // namespace

const NarrowType* find_narrow_type(int64_t code) {
  const auto* const found = std::ranges::find(kTypes, code, &NarrowType::code);
  return found == kTypes.end() ? nullptr : found;
}

Array widen(const Array& bytes, int stride, const NarrowType& type, const Shape& shape) {
  const int64_t width = size_bytes(type.holder);
  std::vector<std::byte> table(width << type.bits);
  for (int pattern = 0; pattern < 1 << type.bits; ++pattern) {
    const double value = decode(type, pattern);
    const Scalar element = is_float(type.holder) ? Scalar(value) : Scalar(static_cast<int>(value));
    std::memcpy(&table[pattern * width], Array::full({}, element, type.holder).data(), width);
  }
  Array elements = Array::empty(shape, type.holder);
  const auto* next = static_cast<const std::uint8_t*>(bytes.data());
  auto* const result = static_cast<std::byte*>(elements.data());
  const unsigned mask = (1U << type.bits) - 1;
  unsigned pending = 0;
  int pending_bits = 0;
  for (int64_t offset = 0, end = elements.size_bytes(); offset < end; offset += width) {
    if (pending_bits < stride) {
      pending |= unsigned{*next++} << pending_bits;
      pending_bits += 8;
    }
    std::memcpy(result + offset, &table[(pending & mask) * width], width);
    pending >>= stride;
    pending_bits -= stride;
  }
  return elements;
}

Value narrow(const Value& x, const NarrowType& type, const Rounding& rounding) {
  if (type.kind == Kind::Integer)
    return astype(to_integer(x, type, rounding.saturates), type.holder);
  const Value wide = x.dtype() == DType::F64 ? x : astype(x, DType::F32);
  return astype(type.kind == Kind::PowerOfTwo ? to_power_of_two(abs(wide), type, rounding)
                                              : to_float(wide, type, rounding.saturates),
                type.holder);
}

}  // namespace adjoin::onnx
