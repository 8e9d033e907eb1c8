// Integer arithmetic on extents and offsets. Divisors are positive.
#pragma once

#include <cstdint>
#include <vector>

namespace adjoin {

using std::int64_t;

constexpr int64_t divide_down(int64_t value, int64_t divisor) {
  return (value / divisor) - (value % divisor < 0 ? 1 : 0);
}

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return -divide_down(-value, divisor);
}

constexpr int64_t round_down(int64_t value, int64_t multiple) {
  return divide_down(value, multiple) * multiple;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// The sum of two sizes, or the largest number if that is less.
constexpr int64_t saturated_sum(int64_t first, int64_t second) {
  return second > INT64_MAX - first ? INT64_MAX : first + second;
}

/// The strides, in elements, of a dense row-major tensor.
inline std::vector<int64_t> dense_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

}  // namespace adjoin
