// ONNX's element types of 8 bits or fewer that are not among our dtypes. A tensor of one is held in
// a dtype that has all of its values, and the importer remembers which type that stands for.
#pragma once

#include <cstdint>
#include <string_view>

#include "adjoin/array.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::onnx {

struct NarrowType {
  enum class Kind : std::uint8_t {
    Integer,
    /// A float with infinities and NaNs, as in IEEE 754.
    Ieee,
    /// The greatest magnitude is NaN.
    NanOnly,
    /// NaN takes the place of negative zero.
    UnsignedZero,
    /// Every pattern is a number.
    Finite,
    /// An exponent alone, with NaN as the greatest.
    PowerOfTwo,
  };

  /// In `TensorProto.DataType`.
  std::int64_t code = 0;
  std::string_view name;
  DType holder = DType::F16;
  Kind kind = Kind::Integer;
  int bits = 8;
  int fraction_bits = 0;
  int bias = 0;
};

/// Null for any other type.
const NarrowType* find_narrow_type(std::int64_t code);

/// The elements in `bytes`, which start `stride` bits apart, from the lowest bit of the first byte.
Array widen(const Array& bytes, int stride, const NarrowType& type, const Shape& shape);

struct Rounding {
  /// Whether a number past the type's range gives its limit. If not, an integer wraps, and a float
  /// is an infinity or NaN if the type has one.
  bool saturates = true;
  /// For a power of two: "up", "down" or "nearest". Other floats round to the nearest even.
  std::string_view direction = "up";
};

/// `x` converted to `type`, in its holder.
Value narrow(const Value& x, const NarrowType& type, const Rounding& rounding);

}  // namespace adjoin::onnx
