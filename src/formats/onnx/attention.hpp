// What ONNX's attention operators share with ONNX Runtime's.
#pragma once

#include <cstdint>

#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {

/// From [batch, length, heads * width] to [batch, heads, length, width], and back.
Value split_heads(const Value& x, int64_t heads);
Value merge_heads(const Value& x);

/// Turns pairs among the first `width` elements of each head of `x`. The tables are
/// [batch, length, width / 2 or more].
Value rotate_pairs(const Value& x, const Value& cosines, const Value& sines, int64_t width,
                   bool is_interleaved);

}  // namespace adjoin::onnx
