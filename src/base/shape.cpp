#include "adjoin/shape.hpp"

#include <algorithm>

#include "base/dtype_info.hpp"
#include "base/fail.hpp"

namespace adjoin {

std::int64_t element_count(const Shape& shape) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 56;
  // The limit holds for an empty tensor's other extents too, so that no stride can overflow.
  std::int64_t count = 1;
  bool is_empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail<ShapeError>("extents must not be negative, got {}", to_string(shape));
    is_empty = is_empty || extent == 0;
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) ||
        count > kLimit) {
      fail<ShapeError>("a tensor may have at most 2^56 elements, got shape {}", to_string(shape));
    }
  }
  return is_empty ? 0 : count;
}

std::int64_t size_bytes(const TensorType& type) {
  const DTypeInfo& info = info_of(type.dtype);
  const std::int64_t row = type.shape.empty() ? 1 : type.shape.back();
  if (row % info.block_elements != 0) {
    fail<ShapeError>("the last extent must be a multiple of {}, got {}", info.block_elements,
                     to_string(type));
  }
  return element_count(type.shape) / info.block_elements * info.block_bytes;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + "]";
}

std::string to_string(const TensorType& type) {
  return std::string(to_string(type.dtype)) + to_string(type.shape);
}

}  // namespace adjoin
