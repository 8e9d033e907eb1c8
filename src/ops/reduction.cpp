// Sums and extrema along axes.

#include <algorithm>
#include <cmath>

#include "base/dtype_info.hpp"
#include "base/strided.hpp"
#include "ops/batching.hpp"
#include "ops/complex.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/sequences.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

bool contains(const Axes& axes, int64_t axis) {
  return std::binary_search(axes.begin(), axes.end(), axis);
}

/// `shape` with extent 1 along `axes`.
Shape kept_shape(Shape shape, const Axes& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

std::vector<TensorType> infer_reduction(const ir::OpDef& op, Types operands,
                                        const ir::Attributes& attributes) {
  const TensorType type = elementwise_type(op, operands, 1, Accepts::Numbers);
  const Axes& axes = attributes.integers("axes");
  if (std::adjacent_find(axes.begin(), axes.end(), std::greater_equal()) != axes.end()) {
    fail<ShapeError>("{}: expected sorted, distinct axes, got {}", op.name, to_string(axes));
  }
  for (const int64_t axis : axes) {
    require_axis(op, type, axis);
    if (type.shape[axis] == 0 && &op != &kReduceSum) {
      fail<ShapeError>("{}: axis {} must not be empty, got {}", op.name, axis, to_string(type));
    }
  }
  TensorType result{{}, type.dtype};
  for (int64_t axis = 0; axis < std::ssize(type.shape); ++axis) {
    if (!contains(axes, axis)) result.shape.push_back(type.shape[axis]);
  }
  return {result};
}

/// A copy of `x` in which `axes` come last.
Array move_to_end(const Array& x, const Axes& axes) {
  const std::vector<int64_t> old_strides = dense_byte_strides(x.type());
  TensorType type{{}, x.dtype()};
  std::vector<int64_t> strides;
  for (const bool is_moved : {false, true}) {
    for (int64_t axis = 0; axis < std::ssize(old_strides); ++axis) {
      if (contains(axes, axis) != is_moved) continue;
      type.shape.push_back(x.shape()[axis]);
      strides.push_back(old_strides[axis]);
    }
  }
  return Array::copy_strided(type, x.data(), strides);
}

/// Combines halves, so that a sum's error grows only with the logarithm of its length.
template <class Combine, class Wide>
Wide fold(const Wide* elements, int64_t count) {
  if (count <= 1) return count == 0 ? Wide{} : *elements;
  const int64_t half = count / 2;
  return static_cast<Wide>(
      Combine()(fold<Combine>(elements, half), fold<Combine>(elements + half, count - half)));
}

template <class Combine>
void evaluate_reduction(const ir::OpDef& /*op*/, std::span<const Array> operands,
                        const ir::Attributes& attributes, std::span<Array> results) {
  if (results[0].size() == 0) return;
  const Array rows = move_to_end(operands[0], attributes.integers("axes"));
  const int64_t length = rows.size() / results[0].size();
  dispatch_wide(rows.dtype(), [&]<class Wide>(Wide) {
    const std::vector<Wide> elements = widen<Wide>(rows);
    std::vector<Wide> reduced(results[0].size());
    for (std::size_t row = 0; row < reduced.size(); ++row) {
      reduced[row] = fold<Combine>(elements.data() + (row * length), length);
    }
    narrow(reduced, results[0]);
  });
}

std::vector<Value> sum_transpose(const ir::Call& call, Types types, Values cotangents) {
  const Shape kept = kept_shape(types[0].shape, call.attributes.integers("axes"));
  return {broadcast_to(reshape(cotangents[0], kept), types[0].shape)};
}

/// The mean of the tangents of the elements that equal the result. It is NaN if the result is.
std::vector<Value> extremum_jvp(const ir::Call& call, Values results, Values tangents) {
  const Value& x = call.operands[0];
  const Axes& axes = call.attributes.integers("axes");
  const Value extremum = reshape(results[0], kept_shape(x.shape(), axes));
  const Value hits = astype(equal(x, extremum), working_dtype(x.dtype()));
  const Value weights = hits * reciprocal(sum(hits, {.axes = axes, .keepdims = true}));
  const Value shares = scale(astype(tangents[0], weights.dtype()), weights);
  return {astype(sum(shares, {.axes = axes}), x.dtype())};
}

ir::Batched reduction_batch(const ir::Call& call, const std::vector<bool>& /*is_batched*/,
                            int64_t /*size*/) {
  const Axes axes = after_batch(call.attributes.integers("axes"));
  return all_batched(ir::apply_all(call.op, call.operands, {{"axes", axes}}));
}

template <class Combine>
constexpr ir::OpDef reduction(std::string_view name, Combine /*combine*/, ElementwiseRules rules) {
  return {.name = name,
          .family = ir::Family::Reduction,
          .infer = infer_reduction,
          .evaluate = evaluate_reduction<Combine>,
          .jvp = rules.jvp,
          .transpose = rules.transpose,
          .precision_class = ir::PrecisionClass::Reduction,
          .batch = reduction_batch};
}

Axes reduced_axes(std::string_view operation, const Value& x, const ReduceOptions& options) {
  const std::vector<bool> is_reduced =
      options.axes ? select_axes(operation, x, *options.axes) : std::vector<bool>(x.rank(), true);
  Axes axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (is_reduced[axis]) axes.push_back(axis);
  }
  return axes;
}

/// Reduces `x` in `dtype`.
Value reduce(std::string_view operation, const ir::OpDef& op, const Value& x, DType dtype,
             const ReduceOptions& options) {
  const Axes axes = reduced_axes(operation, x, options);
  if (axes.empty()) return astype(x, dtype);
  const Value reduced = ir::apply(op, {astype(x, dtype)}, {{"axes", axes}});
  return options.keepdims ? reshape(reduced, kept_shape(x.shape(), axes)) : reduced;
}

Value extremum(std::string_view operation, const ir::OpDef& op, const Value& x,
               const ReduceOptions& options) {
  require_real(operation, x);
  const DType dtype = x.dtype() == DType::Bool ? DType::U8 : x.dtype();
  return astype(reduce(operation, op, x, dtype, options), x.dtype());
}

}  // namespace

constexpr ir::OpDef kReduceSum =
    reduction("reduce_sum", []<class T>(T a, T b) { return static_cast<Wrapping<T>>(a) + b; },
              {.jvp = linear_jvp, .transpose = sum_transpose});

constexpr ir::OpDef kReduceMax =
    reduction("reduce_max", [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; },
              {.jvp = extremum_jvp});

constexpr ir::OpDef kReduceMin =
    reduction("reduce_min", [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; },
              {.jvp = extremum_jvp});

OpList reduction_primitives() { return {&kReduceSum, &kReduceMax, &kReduceMin}; }

}  // namespace adjoin::ops

namespace adjoin {

Value sum(const Value& x, const ReduceOptions& options) {
  return ops::reduce("sum", ops::kReduceSum, x, ops::total_dtype(x.dtype()), options);
}

Value mean(const Value& x, const ReduceOptions& options) {
  std::int64_t count = 1;
  for (const std::int64_t axis : ops::reduced_axes("mean", x, options)) count *= x.extent(axis);
  const DType dtype = ops::real_dtype(x.dtype());
  const Value total = ops::reduce("mean", ops::kReduceSum, x, ops::working_dtype(dtype), options);
  return astype(total / count, dtype);
}

Value max(const Value& x, const ReduceOptions& options) {
  return ops::extremum("max", ops::kReduceMax, x, options);
}

Value min(const Value& x, const ReduceOptions& options) {
  return ops::extremum("min", ops::kReduceMin, x, options);
}

}  // namespace adjoin
