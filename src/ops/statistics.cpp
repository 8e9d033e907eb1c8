// Reductions that are written in sums and extrema, and differences.

#include <algorithm>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "base/dtype_info.hpp"
#include "ops/complex.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"
#include "ops/sequences.hpp"

namespace adjoin {
namespace {

using std::int64_t;

/// A reduction's operand with the reduced axes moved to the end, as one.
struct Rows {
  Rows(std::string_view operation, const Value& x, const ReduceOptions& options) {
    const std::vector<bool> is_reduced = options.axes
                                             ? ops::select_axes(operation, x, *options.axes)
                                             : std::vector<bool>(x.rank(), true);
    Axes order;
    Shape shape;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (is_reduced[axis]) {
        axes.push_back(axis);
        length *= x.extent(axis);
        if (options.keepdims) result_shape.push_back(1);
      } else {
        order.push_back(axis);
        shape.push_back(x.extent(axis));
        result_shape.push_back(x.extent(axis));
      }
    }
    order.insert(order.end(), axes.begin(), axes.end());
    shape.push_back(length);
    values = reshape(permute_dims(x, order), shape);
  }

  Value values;
  Axes axes;
  int64_t length = 1;
  Shape result_shape;
};

using Reduction = Value (*)(const Value&, const ReduceOptions&);

Value first_extremum(std::string_view operation, Reduction extremum, const Value& x,
                     const ReduceOptions& options) {
  ops::require_real(operation, x);
  const Rows rows(operation, x, options);
  if (rows.length == 0) {
    ops::reject<ShapeError>(x, "{}: axes {} must not be empty, got {}", operation,
                            to_string(rows.axes), to_string(x.type()));
  }
  const Value& values = rows.values;
  const Value is_extreme =
      equal(values, extremum(values, {.axes = Axes{-1}, .keepdims = true})) | isnan(values);
  const Value candidates = where(is_extreme, arange(x.graph(), rows.length), rows.length);
  return reshape(min(candidates, {.axes = Axes{-1}}), rows.result_shape);
}

/// `if_empty` is the answer for no elements, which have no extremum.
Value truth(std::string_view operation, Reduction extremum, bool if_empty, const Value& x,
            const ReduceOptions& options) {
  const Rows rows(operation, x, options);
  if (rows.length == 0) return full(x.graph(), rows.result_shape, if_empty, DType::Bool);
  return extremum(astype(x, DType::Bool), options);
}

/// In f32 for halves.
Value wide_variance(std::string_view operation, const Value& x, const ReduceOptions& options,
                    double correction) {
  const Rows rows(operation, x, options);
  const Value wide = astype(x, ops::working_dtype(ops::real_dtype(x.dtype())));
  const Value deviations = wide - mean(wide, {.axes = rows.axes, .keepdims = true});
  return sum(real(deviations * conj(deviations)), options) /
         std::max(static_cast<double>(rows.length) - correction, 0.0);
}

}  // namespace

Value prod(const Value& x, const ReduceOptions& options) {
  const Rows rows("prod", x, options);
  const DType dtype = ops::total_dtype(x.dtype());
  if (rows.length == 0) return full(x.graph(), rows.result_shape, 1, dtype);
  // A tree of plain products has every derivative, with no division by an element.
  Value partial = astype(rows.values, ops::working_dtype(dtype));
  const int64_t axis = partial.rank() - 1;
  while (partial.extent(axis) > 1) {
    const int64_t half = (partial.extent(axis) + 1) / 2;
    const Value rest = ops::slice_along(partial, axis, {.start = half});
    partial = ops::slice_along(partial, axis, {.stop = half}) *
              ops::pad_along(rest, axis, 0, half - rest.extent(axis), 1);
  }
  return astype(reshape(partial, rows.result_shape), dtype);
}

Value any(const Value& x, const ReduceOptions& options) {
  return truth("any", max, false, x, options);
}

Value all(const Value& x, const ReduceOptions& options) {
  return truth("all", min, true, x, options);
}

Value count_nonzero(const Value& x, const ReduceOptions& options) {
  if (options.axes) ops::select_axes("count_nonzero", x, *options.axes);
  return sum(astype(x, DType::Bool), options);
}

Value var(const Value& x, const ReduceOptions& options, double correction) {
  return astype(wide_variance("var", x, options, correction),
                part_dtype(ops::real_dtype(x.dtype())));
}

Value stddev(const Value& x, const ReduceOptions& options, double correction) {
  return astype(sqrt(wide_variance("std", x, options, correction)),
                part_dtype(ops::real_dtype(x.dtype())));
}

Value argmax(const Value& x, const ReduceOptions& options) {
  return first_extremum("argmax", max, x, options);
}

Value argmin(const Value& x, const ReduceOptions& options) {
  return first_extremum("argmin", min, x, options);
}

Value diff(const Value& x, int64_t axis, int64_t order) {
  axis = ops::resolve_axis("diff", x, axis, x.rank());
  if (order < 0)
    ops::reject<ArgumentError>(x, "diff: the order must not be negative, got {}", order);
  Value result = x;
  for (; order > 0 && result.extent(axis) > 0; --order) {
    const Value later = ops::slice_along(result, axis, {.start = 1});
    const Value earlier = ops::slice_along(result, axis, {.stop = -1});
    result = x.dtype() == DType::Bool ? not_equal(later, earlier) : later - earlier;
  }
  return result;
}

}  // namespace adjoin
