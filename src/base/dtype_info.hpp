// The facts of each dtype, stated once.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "adjoin/dtype.hpp"

namespace adjoin {

/// In promotion's order. Operations accept kinds, so they refuse a new one until taught it.
enum class DTypeKind : std::uint8_t { Bool, Unsigned, Signed, Float, Complex, Quantized };

struct DTypeInfo {
  DType dtype = DType::F32;
  std::string_view name;
  DTypeKind kind = DTypeKind::Float;
  /// Elements are stored in blocks along the last axis. A plain number is a block of one.
  std::int64_t block_bytes = 0;
  std::int64_t block_elements = 1;
};

/// Every dtype of plain numbers, and every quantised one, in the order of the enumeration.
std::span<const DTypeInfo> all_dtypes();
std::span<const DTypeInfo> quantized_dtypes();

/// Throws DTypeError for a number that names no dtype.
const DTypeInfo& info_of(DType dtype);

inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The dtype of each part of a complex number. Any other dtype stays.
inline DType part_dtype(DType dtype) {
  if (dtype == DType::C64) return DType::F32;
  return dtype == DType::C128 ? DType::F64 : dtype;
}

}  // namespace adjoin
