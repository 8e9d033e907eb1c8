// Choosing the integers and scales that stand for one block of numbers.
#pragma once

#include <array>
#include <span>

#include "base/block_formats.hpp"

namespace adjoin::quantization {

inline constexpr int kLargestBlock = 256;
inline constexpr int kMostGroups = 16;

/// The terms of base/block_formats.hpp's formula, before they are packed.
struct Block {
  Float16 scale;
  Float16 minimum;
  std::array<int, kMostGroups> multipliers;
  std::array<int, kMostGroups> minimums;
  std::array<int, kLargestBlock> codes;
};

inline int lowest_of(const PackedIntegers& integers) {
  return integers.is_signed ? -(1 << (integers.bits() - 1)) : -integers.zero;
}

inline int highest_of(const PackedIntegers& integers) {
  return lowest_of(integers) + (1 << integers.bits()) - 1;
}

/// For a format with multipliers: a block with a low sum of squared errors. `numbers` are finite.
void search_block(const BlockFormat& format, std::span<const float> numbers, Block& block);

}  // namespace adjoin::quantization
