#pragma once

#include <cstddef>

namespace adjoin::ir {

/// Folds `value` into `seed`. The order of values matters.
constexpr std::size_t mix_hash(std::size_t seed, std::size_t value) {
  const std::size_t product = (seed ^ value) * 0x9E3779B97F4A7C15U;
  return product ^ (product >> 29U);
}

}  // namespace adjoin::ir
