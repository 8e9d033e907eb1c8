#include "formats/onnx/building_blocks.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ops/operands.hpp"

namespace adjoin::onnx {

Axes axes_between(int64_t first, int64_t end) {
  Axes axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

void require_length(std::string_view name, std::size_t length, std::size_t expected) {
  if (length != expected)
    fail<ShapeError>("expected {} entries in '{}', got {}", expected, name, length);
}

void require_rank(const Value& x, int64_t least, int64_t most) {
  if (x.rank() >= least && x.rank() <= most) return;
  fail<ShapeError>("expected an input with at {} {} axes, got {}",
                   x.rank() < least ? "least" : "most", x.rank() < least ? least : most,
                   to_string(x.type()));
}

void require_shape(const Value& x, const Shape& shape) {
  if (x.shape() != shape)
    fail<ShapeError>("expected an input of shape {}, got {}", to_string(shape),
                     to_string(x.type()));
}

int64_t bounded(std::string_view name, int64_t number, int64_t least, int64_t most) {
  if (number >= least && number <= most) return number;
  fail<ArgumentError>("expected '{}' to be from {} to {}, got {}", name, least, most, number);
}

Value along_axis(const Value& vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = vector.size();
  return reshape(vector, std::move(shape));
}

Value positions(const Graph& graph, int64_t extent, int64_t axis, int64_t rank) {
  return along_axis(arange(graph, extent), axis, rank);
}

Value window_along(const Value& x, int64_t axis, int64_t start, int64_t extent) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths[axis].second = std::max<int64_t>(start + extent - x.extent(axis), 0);
  return ops::slice_along(pad(x, widths, false), axis, {start, start + extent});
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail<ShapeError>("expected an axis in [{}, {}), got {}", -rank, rank, axis);
  }
  return axis < 0 ? axis + rank : axis;
}

Axes resolve_axes(Axes axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (seen[axis]) fail<ShapeError>("expected distinct axes, got {} twice", axis);
    seen[axis] = true;
  }
  return axes;
}

Value flatten_from(const Value& x, int64_t axis) {
  Shape shape(x.shape().begin(), x.shape().begin() + axis);
  shape.push_back(element_count({x.shape().begin() + axis, x.shape().end()}));
  return reshape(x, std::move(shape));
}

Value log_total(const Value& x, const Axes& axes) {
  const ReduceOptions rows{axes, true};
  const Value units = astype(equal(x, 0), x.dtype());
  const Value count = sum(units, rows);
  const Value rest = sum(exp(x) - units, rows);
  return where(count > 0, log1p(rest + (count - 1)), log(rest));
}

Value precise_log_softmax(const Value& x, int64_t axis) {
  if (x.size() == 0) return x;
  const Value wide = widen_half(x);
  const Value shifted = wide - stop_gradient(max(wide, {Axes{axis}, true}));
  return astype(shifted - log_total(shifted, {axis}), x.dtype());
}

Value normalize_exponentials(const Value& shifted, int64_t axis) {
  const Value weights = widen_half(exp(shifted));
  const Value total = sum(weights, {Axes{axis}, true});
  // The total of a very long row does not fit an f16.
  const Value rounded = widen_half(astype(total, shifted.dtype()));
  return astype(weights / where(equal(total, 0), 1, where(isinf(rounded), total, rounded)),
                shifted.dtype());
}

Value truncating_divide(const Value& a, const Value& b) {
  if (is_float(a.dtype())) return a / b;
  Value rounded_down = floor_divide(a, b);
  if (!is_signed_integer(a.dtype())) return rounded_down;
  const Value is_negative_fraction = logical_and(not_equal(a % b, 0), not_equal(a < 0, b < 0));
  return where(is_negative_fraction, rounded_down + 1, rounded_down);
}

}  // namespace adjoin::onnx
