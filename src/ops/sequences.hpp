// Work along one axis, and the two primitives that must walk it in order. Every back end runs
// those as anchors.
#pragma once

#include <cstdint>

#include "adjoin/ops.hpp"
#include "ir/op.hpp"

namespace adjoin::ops {

/// The running total along `axis`, taken in order. The operand is not a half.
extern const ir::OpDef kCumulativeSum;
extern const ir::OpDef kCumulativeProduct;

/// One pass of a merge sort, over records of i64 words: [rows..., records, words]. In each row,
/// every `run` records, a power of two, are in the order of their first words. The result has runs
/// twice as long, and equal records stay in order.
extern const ir::OpDef kMergeRuns;

/// `axis` counts from the start.
Value pad_along(const Value& x, std::int64_t axis, std::int64_t before, std::int64_t after,
                Scalar fill);

/// The dtype of a sum or a product of many elements: integers widen to 64 bits, as in NumPy.
DType total_dtype(DType dtype);

}  // namespace adjoin::ops
