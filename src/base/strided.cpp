#include "base/strided.hpp"

#include <cstring>

#include "base/dtype_info.hpp"
#include "base/elements.hpp"
#include "base/integers.hpp"

namespace adjoin {
namespace {

struct Row {
  int64_t length = 1;
  int64_t source_stride = 0;
  int64_t target_stride = 0;
};

template <int64_t ElementBytes>
void copy_row(const Row& row, const std::byte* source, std::byte* target) {
  if (row.source_stride == ElementBytes && row.target_stride == ElementBytes) {
    std::memcpy(target, source, row.length * ElementBytes);
    return;
  }
  for (int64_t i = 0; i < row.length; ++i) {
    std::memcpy(target + (i * row.target_stride), source + (i * row.source_stride), ElementBytes);
  }
}

}  // namespace

std::vector<int64_t> dense_byte_strides(const TensorType& type) {
  std::vector<int64_t> strides = dense_strides(type.shape);
  for (int64_t& stride : strides) stride *= size_bytes(type.dtype);
  return strides;
}

void copy_elements(const TensorType& type, const void* source,
                   std::span<const int64_t> source_strides, void* target,
                   std::span<const int64_t> target_strides) {
  const Shape& shape = type.shape;
  const int64_t count = element_count(shape);
  const Row row =
      shape.empty() ? Row{} : Row{shape.back(), source_strides.back(), target_strides.back()};
  const auto copy = dispatch(part_dtype(type.dtype), [&]<class T>(T) {
    return is_complex(type.dtype) ? &copy_row<2 * sizeof(T)> : &copy_row<sizeof(T)>;
  });

  std::vector<int64_t> position(shape.empty() ? 0 : shape.size() - 1, 0);
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(target);
  for (int64_t done = 0; done < count; done += row.length) {
    copy(row, from, to);
    for (std::size_t axis = position.size(); axis-- > 0;) {
      const int64_t step = position[axis] + 1 < shape[axis] ? 1 : -position[axis];
      position[axis] += step;
      from += step * source_strides[axis];
      to += step * target_strides[axis];
      if (step == 1) break;
    }
  }
}

}  // namespace adjoin
