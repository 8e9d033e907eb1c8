// Where each quantised dtype keeps its bits, stated once for the host, the graph and the kernels.
//
// In every format, element i of a block stands for
//
//   (scale * multipliers[g]) * codes[i] + minimum     if there are no `minimums`
//   (scale * multipliers[g]) * codes[i] - minimum * minimums[g]
//
// where g is i / group, `scale` and `minimum` are f16, and the rest are small integers. Each
// product is exact in f32, so the result is rounded once, however it is computed.
#pragma once

#include <cstdint>

#include "adjoin/dtype.hpp"

namespace adjoin {

/// Some bits of each number of a list. Neighbours lie in neighbouring bytes, for `run` numbers.
/// The next run starts `step` bits later, and after `steps` runs the next `run` bytes are used.
struct BitField {
  /// The first bit of the first number, counted from the block's start.
  int first = 0;
  /// 0 if there is no such field.
  int width = 0;
  int run = 1;
  int step = 0;
  int steps = 1;

  /// The first bit of number `i`, which is an integer or a symbolic index.
  template <class Number>
  Number position(const Number& i) const {
    return (((i / (run * steps) * run) + (i % run)) * 8) + (i / run % steps * step) + first;
  }
};

/// A list of integers, each of which is `(low | high << low.width) - zero`.
struct PackedIntegers {
  BitField low;
  BitField high = {};
  int zero = 0;
  /// Whether `low` is a byte in two's complement.
  bool is_signed = false;

  int bits() const { return low.width + high.width; }
  bool exists() const { return low.width > 0; }
};

struct BlockFormat {
  DType dtype = DType::Q8_0;
  /// The byte at which `scale` starts. `minimum`, if there is one, follows it. They are at one end
  /// of the block, and the rest is a whole number of 32-bit words.
  int scale_byte = 0;
  bool has_minimum = false;
  int group = 32;
  PackedIntegers codes;
  PackedIntegers multipliers = {};
  PackedIntegers minimums = {};

  int elements() const { return static_cast<int>(block_size(dtype)); }
  int bytes() const { return static_cast<int>(size_bytes(dtype)); }
  int halves() const { return has_minimum ? 2 : 1; }
  int words() const { return (bytes() - (2 * halves())) / 4; }
  int first_word_byte() const { return scale_byte == 0 ? 2 * halves() : 0; }
};

/// `dtype` is quantised.
const BlockFormat& format_of(DType dtype);

}  // namespace adjoin
