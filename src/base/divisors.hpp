// Cutting a count into equal parts.
#pragma once

#include <algorithm>
#include <cstdint>

namespace adjoin {

/// The largest divisor of `number` that is at most `most`. Both are positive, and `most` is small.
constexpr std::int64_t largest_divisor(std::int64_t number, std::int64_t most) {
  std::int64_t divisor = std::min(number, most);
  while (number % divisor != 0) --divisor;
  return divisor;
}

}  // namespace adjoin
