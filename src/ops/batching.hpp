// Helpers for batching rules. A batched value has the batch as its first axis. No rule sees an
// empty batch.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/op.hpp"

namespace adjoin::ops {

/// `first`, then `rest`: a shape or a list of attributes with an entry for the batch axis.
std::vector<std::int64_t> prepend(std::int64_t first, std::vector<std::int64_t> rest);

/// Where `axes` of a single value are in a batched one.
Axes after_batch(Axes axes);

/// `x`, which the batch shares, repeated along a new first axis.
Value repeat_for_batch(const Value& x, std::int64_t size);

/// `x` with axis `from` at position `to`, and its other axes in their order. Neither is negative.
Value with_axis_moved(const Value& x, std::int64_t from, std::int64_t to);

/// `x` with `axis` and the one after it as one axis.
Value with_axes_merged(const Value& x, std::int64_t axis);

/// The operands of `call`, with the shared ones repeated so that all are batched.
std::vector<Value> batched_operands(const ir::Call& call, const std::vector<bool>& is_batched,
                                    std::int64_t size);

/// `values`, all marked as batched.
ir::Batched all_batched(std::vector<Value> values);

/// `function` for a batch: it is called for each member in turn. Arrays past the flags, which are
/// results to fill, are batched.
ir::HostFunction for_each_member(ir::HostFunction function, std::vector<bool> is_batched,
                                 std::int64_t size);

/// The rule of an operation that treats any leading axes as a batch: the same operation, with the
/// same attributes, on `batched_operands`.
ir::Batched batch_leading_axes(const ir::Call& call, const std::vector<bool>& is_batched,
                               std::int64_t size);

/// As `batch_leading_axes`, for an operation whose attribute `axis` counts from the first axis.
ir::Batched batch_along_axis(const ir::Call& call, const std::vector<bool>& is_batched,
                             std::int64_t size);

/// The rule of an operation whose operands and results have one batch axis already, their first.
/// The new batch joins that axis.
ir::Batched batch_into_first_axis(const ir::Call& call, const std::vector<bool>& is_batched,
                                  std::int64_t size);

}  // namespace adjoin::ops
