// Views: each result element is one element of the operand, at a position fixed by strides.

#include <algorithm>
#include <numeric>

#include "base/strided.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;
using Flags = std::vector<bool>;

/// Fills `result` from `operand`, starting `offset` bytes in.
void copy_view(const Array& operand, int64_t offset, const std::vector<int64_t>& byte_strides,
               const Array& result) {
  if (result.size() == 0) return;
  copy_elements(result.type(), static_cast<const std::byte*>(operand.data()) + offset, byte_strides,
                result.data(), dense_byte_strides(result.type()));
}

// broadcast

std::vector<TensorType> infer_broadcast(const ir::OpDef& op, Types operands,
                                        const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  const Shape& shape = attributes.integers("shape");
  if (shape.size() != operands[0].shape.size() ||
      broadcast_shapes(operands[0].shape, shape) != shape) {
    fail<ShapeError>("broadcast: only axes of extent 1 stretch, got {} for shape {}",
                     to_string(operands[0]), to_string(shape));
  }
  return {{shape, operands[0].dtype}};
}

void evaluate_broadcast(const ir::OpDef& /*op*/, std::span<const Array> operands,
                        const ir::Attributes& /*attributes*/, std::span<Array> results) {
  std::vector<int64_t> strides = dense_byte_strides(operands[0].type());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (operands[0].shape()[axis] == 1) strides[axis] = 0;
  }
  copy_view(operands[0], 0, strides, results[0]);
}

std::vector<Value> broadcast_transpose(const ir::Call& /*call*/, Types types, Values cotangents) {
  Axes stretched;
  for (int64_t axis = 0; axis < cotangents[0].rank(); ++axis) {
    if (types[0].shape[axis] != cotangents[0].extent(axis)) stretched.push_back(axis);
  }
  return {sum(cotangents[0], {.axes = stretched, .keepdims = true})};
}

ir::Batched broadcast_batch(const ir::Call& call, const Flags& /*is_batched*/, int64_t size) {
  return all_batched(
      {broadcast_to(call.operands[0], prepend(size, call.attributes.integers("shape")))});
}

// reshape

std::vector<TensorType> infer_reshape(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  const Shape& shape = attributes.integers("shape");
  const int64_t count = element_count(operands[0].shape);
  const auto is_negative = [](int64_t extent) { return extent < 0; };
  if (std::any_of(shape.begin(), shape.end(), is_negative) || element_count(shape) != count) {
    fail<ShapeError>("reshape: expected a shape for the {} elements of {}, got {}", count,
                     to_string(operands[0]), to_string(shape));
  }
  return {{shape, operands[0].dtype}};
}

void evaluate_reshape(const ir::OpDef& /*op*/, std::span<const Array> operands,
                      const ir::Attributes& /*attributes*/, std::span<Array> results) {
  copy_view(operands[0], 0, dense_byte_strides(results[0].type()), results[0]);
}

std::vector<Value> reshape_transpose(const ir::Call& /*call*/, Types types, Values cotangents) {
  return {reshape(cotangents[0], types[0].shape)};
}

ir::Batched reshape_batch(const ir::Call& call, const Flags& /*is_batched*/, int64_t size) {
  return all_batched({reshape(call.operands[0], prepend(size, call.attributes.integers("shape")))});
}

// transpose

Axes identity_permutation(int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<TensorType> infer_transpose(const ir::OpDef& op, Types operands,
                                        const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  const Axes& permutation = attributes.integers("permutation");
  const Axes all = identity_permutation(std::ssize(operands[0].shape));
  if (!std::is_permutation(all.begin(), all.end(), permutation.begin(), permutation.end())) {
    fail<ShapeError>("permute_dims: expected each axis of {} once, got {}", to_string(operands[0]),
                     to_string(permutation));
  }
  return {{permuted(operands[0].shape, permutation), operands[0].dtype}};
}

void evaluate_transpose(const ir::OpDef& /*op*/, std::span<const Array> operands,
                        const ir::Attributes& attributes, std::span<Array> results) {
  const Axes& permutation = attributes.integers("permutation");
  copy_view(operands[0], 0, permuted(dense_byte_strides(operands[0].type()), permutation),
            results[0]);
}

std::vector<Value> transpose_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  const Axes& permutation = call.attributes.integers("permutation");
  return {permute_dims(cotangents[0], inverse_permutation(permutation))};
}

ir::Batched transpose_batch(const ir::Call& call, const Flags& /*is_batched*/, int64_t /*size*/) {
  return all_batched({permute_dims(
      call.operands[0], prepend(0, after_batch(call.attributes.integers("permutation"))))});
}

// slice

bool is_within(int64_t start, int64_t step, int64_t count, int64_t extent) {
  if (count <= 0) return count == 0;
  if (start < 0 || start >= extent || step == 0) return false;
  return count - 1 <= (step > 0 ? (extent - 1 - start) / step : -(start / step));
}

std::vector<TensorType> infer_slice(const ir::OpDef& op, Types operands,
                                    const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  const std::vector<int64_t>& starts = attributes.integers("starts");
  const std::vector<int64_t>& steps = attributes.integers("steps");
  const Shape& shape = attributes.integers("shape");
  const std::size_t rank = operands[0].shape.size();
  bool fits = starts.size() == rank && steps.size() == rank && shape.size() == rank;
  for (std::size_t axis = 0; fits && axis < rank; ++axis) {
    fits = is_within(starts[axis], steps[axis], shape[axis], operands[0].shape[axis]);
  }
  if (!fits) {
    fail<ShapeError>("slice: expected positions within {}, got {}", to_string(operands[0]),
                     to_string(attributes));
  }
  return {{shape, operands[0].dtype}};
}

void evaluate_slice(const ir::OpDef& /*op*/, std::span<const Array> operands,
                    const ir::Attributes& attributes, std::span<Array> results) {
  std::vector<int64_t> strides = dense_byte_strides(operands[0].type());
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    offset += attributes.integers("starts")[axis] * strides[axis];
    strides[axis] *= attributes.integers("steps")[axis];
  }
  copy_view(operands[0], offset, strides, results[0]);
}

/// Puts the elements back in rising order, with zeros around and between them.
std::vector<Value> slice_transpose(const ir::Call& call, Types types, Values cotangents) {
  const Value& cotangent = cotangents[0];
  if (cotangent.size() == 0) return {Value()};
  Axes reversed;
  std::vector<int64_t> low;
  std::vector<int64_t> high;
  std::vector<int64_t> interior;
  for (int64_t axis = 0; axis < cotangent.rank(); ++axis) {
    const int64_t step = call.attributes.integers("steps")[axis];
    const int64_t first = call.attributes.integers("starts")[axis];
    const int64_t last = first + ((cotangent.extent(axis) - 1) * step);
    if (step < 0) reversed.push_back(axis);
    low.push_back(std::min(first, last));
    high.push_back(types[0].shape[axis] - 1 - std::max(first, last));
    interior.push_back(std::abs(step) - 1);
  }
  const Value rising = flip(cotangent, reversed);
  if (rising.shape() == types[0].shape) return {rising};
  return {ir::apply(kPad, {rising, full(rising.graph(), {}, 0, rising.dtype())},
                    {{"low", low}, {"high", high}, {"interior", interior}})};
}

ir::Batched slice_batch(const ir::Call& call, const Flags& /*is_batched*/, int64_t size) {
  return all_batched({ir::apply(kSlice, {call.operands[0]},
                                {{"starts", prepend(0, call.attributes.integers("starts"))},
                                 {"steps", prepend(1, call.attributes.integers("steps"))},
                                 {"shape", prepend(size, call.attributes.integers("shape"))}})});
}

/// The positions that a Slice picks along one axis.
struct Progression {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

Progression resolve(const Slice& range, int64_t extent) {
  const bool is_rising = range.step > 0;
  const int64_t lowest = is_rising ? 0 : -1;
  const int64_t highest = lowest + extent;
  const auto bound = [&](std::optional<int64_t> given, int64_t absent) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, lowest, highest) : absent;
  };
  const int64_t start = bound(range.start, is_rising ? lowest : highest);
  const int64_t stop = bound(range.stop, is_rising ? highest : lowest);
  if (is_rising ? stop <= start : stop >= start) return {};
  const int64_t count = 1 + ((stop - start - (is_rising ? 1 : -1)) / range.step);
  return {start, count == 1 ? 1 : range.step, count};
}

}  // namespace

constexpr ir::OpDef kBroadcast{.name = "broadcast",
                               .family = ir::Family::View,
                               .infer = infer_broadcast,
                               .evaluate = evaluate_broadcast,
                               .jvp = linear_jvp,
                               .transpose = broadcast_transpose,
                               .batch = broadcast_batch};

constexpr ir::OpDef kReshape{.name = "reshape",
                             .family = ir::Family::View,
                             .infer = infer_reshape,
                             .evaluate = evaluate_reshape,
                             .jvp = linear_jvp,
                             .transpose = reshape_transpose,
                             .batch = reshape_batch};

constexpr ir::OpDef kTranspose{.name = "transpose",
                               .family = ir::Family::View,
                               .infer = infer_transpose,
                               .evaluate = evaluate_transpose,
                               .jvp = linear_jvp,
                               .transpose = transpose_transpose,
                               .batch = transpose_batch};

constexpr ir::OpDef kSlice{.name = "slice",
                           .family = ir::Family::View,
                           .infer = infer_slice,
                           .evaluate = evaluate_slice,
                           .jvp = linear_jvp,
                           .transpose = slice_transpose,
                           .batch = slice_batch};

OpList view_primitives() { return {&kBroadcast, &kReshape, &kTranspose, &kSlice}; }

}  // namespace adjoin::ops

namespace adjoin {

using std::int64_t;

Value reshape(const Value& x, Shape shape) {
  // An extent that cannot be inferred stays -1, for the shape rule to refuse.
  const auto is_negative = [](int64_t extent) { return extent < 0; };
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end() && std::count_if(shape.begin(), shape.end(), is_negative) == 1) {
    *unknown = 1;
    const int64_t known = element_count(shape);
    *unknown = known > 0 && x.size() % known == 0 ? x.size() / known : -1;
  }
  return shape == x.shape() ? x : ir::apply(ops::kReshape, {x}, {{"shape", std::move(shape)}});
}

Value broadcast_to(const Value& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  if (ops::broadcast_shapes(x.shape(), shape) != shape) {
    ops::reject<ShapeError>(x, "broadcast_to: expected a shape that {} stretches to, got {}",
                            to_string(x.type()), to_string(shape));
  }
  Shape padded(shape.size() - x.shape().size(), 1);
  padded.insert(padded.end(), x.shape().begin(), x.shape().end());
  const Value aligned = reshape(x, padded);
  return padded == shape ? aligned : ir::apply(ops::kBroadcast, {aligned}, {{"shape", shape}});
}

Value permute_dims(const Value& x, const Axes& axes) {
  Axes permutation;
  for (const int64_t axis : axes) {
    permutation.push_back(ops::resolve_axis("permute_dims", x, axis, x.rank()));
  }
  if (permutation == ops::identity_permutation(x.rank())) return x;
  return ir::apply(ops::kTranspose, {x}, {{"permutation", permutation}});
}

Value matrix_transpose(const Value& x) {
  if (x.rank() < 2) {
    ops::reject<ShapeError>(x, "matrix_transpose: expected at least two axes, got {}",
                            to_string(x.type()));
  }
  Axes permutation = ops::identity_permutation(x.rank());
  std::swap(permutation[x.rank() - 2], permutation[x.rank() - 1]);
  return permute_dims(x, permutation);
}

Value expand_dims(const Value& x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + ops::resolve_axis("expand_dims", x, axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value squeeze(const Value& x, const Axes& axes) {
  const std::vector<bool> is_dropped = ops::select_axes("squeeze", x, axes);
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!is_dropped[axis]) {
      shape.push_back(x.extent(axis));
    } else if (x.extent(axis) != 1) {
      ops::reject<ShapeError>(x, "squeeze: expected extent 1 along axis {}, got {}", axis,
                              to_string(x.type()));
    }
  }
  return reshape(x, shape);
}

Value slice(const Value& x, const std::vector<Slice>& ranges) {
  if (std::ssize(ranges) > x.rank()) {
    ops::reject<ShapeError>(x, "slice: expected at most {} ranges for {}, got {}", x.rank(),
                            to_string(x.type()), ranges.size());
  }
  std::vector<int64_t> starts(x.rank(), 0);
  std::vector<int64_t> steps(x.rank(), 1);
  Shape shape = x.shape();
  bool is_whole = true;
  for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
    if (ranges[axis].step == 0) {
      ops::reject<ArgumentError>(x, "slice: the step along axis {} of {} must not be 0", axis,
                                 to_string(x.type()));
    }
    const auto [start, step, count] = ops::resolve(ranges[axis], shape[axis]);
    is_whole = is_whole && step == 1 && count == shape[axis];
    starts[axis] = start;
    steps[axis] = step;
    shape[axis] = count;
  }
  if (is_whole) return x;
  return ir::apply(ops::kSlice, {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

Value flip(const Value& x, const Axes& axes) {
  std::vector<Slice> ranges;
  for (const bool is_flipped : ops::select_axes("flip", x, axes)) {
    ranges.push_back({.step = is_flipped ? -1 : 1});
  }
  return slice(x, ranges);
}

Value Value::operator[](int64_t index) const {
  if (rank() == 0 || index < -extent(0) || index >= extent(0)) {
    ops::reject<IndexError>(*this, "index {} is outside the first axis of {}", index,
                            to_string(type()));
  }
  const int64_t position = index < 0 ? index + extent(0) : index;
  return squeeze(slice(*this, {Slice{position, position + 1}}), {0});
}

Value Value::operator[](const Slice& range) const { return slice(*this, {range}); }

}  // namespace adjoin
