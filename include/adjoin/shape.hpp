// Shapes, and the type of a tensor.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "adjoin/dtype.hpp"
#include "adjoin/export.hpp"

namespace adjoin {

/// Extents, outermost first. A scalar's shape is empty; an extent may be 0.
using Shape = std::vector<std::int64_t>;

/// Axis numbers. Where a function takes them, negative ones count from the end.
using Axes = std::vector<std::int64_t>;

struct TensorType {
  Shape shape;
  DType dtype = DType::F32;

  bool operator==(const TensorType&) const = default;
};

/// Throws ShapeError for a negative extent or more than 2^56 elements.
ADJOIN_API std::int64_t element_count(const Shape& shape);
ADJOIN_API std::int64_t size_bytes(const TensorType& type);

/// "[2, 3]"
ADJOIN_API std::string to_string(const Shape& shape);
/// "f32[2, 3]"
ADJOIN_API std::string to_string(const TensorType& type);

}  // namespace adjoin
