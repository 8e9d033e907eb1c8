// Making regular arrays, and rearranging elements by means of views.

#include <algorithm>

#include "adjoin/arrays.hpp"
#include "ops/operands.hpp"
#include "ops/sequences.hpp"

namespace adjoin {
namespace {

using std::int64_t;

/// For each element of the matrices in `x`, how far it lies to the right of the main diagonal.
Value diagonals_of(std::string_view operation, const Value& x) {
  if (x.rank() < 2) {
    ops::reject<ShapeError>(x, "{}: expected at least two axes, got {}", operation,
                            to_string(x.type()));
  }
  return ops::positions_along(x, x.rank() - 1) - ops::positions_along(x, x.rank() - 2);
}

void require_count(std::string_view operation, const Value& x, int64_t count) {
  if (count >= 0) return;
  ops::reject<ShapeError>(x, "{}: a count must not be negative, got {}", operation, count);
}

/// `x` stretched along a new axis at `inserted`, which is then merged with its neighbour `axis`.
Value stretch(const Value& x, int64_t axis, int64_t inserted, int64_t count) {
  const Value copies =
      broadcast_to(expand_dims(x, inserted), ops::replace_axes(x.shape(), inserted, 0, {count}));
  return reshape(copies,
                 ops::replace_axes(x.shape(), axis, 1, {element_count({x.extent(axis), count})}));
}

}  // namespace

Value eye(const Graph& graph, int64_t rows, int64_t columns, int64_t diagonal, DType dtype) {
  if (rows < 0 || columns < 0) {
    fail<ShapeError>("eye: extents must not be negative, got {} and {}", rows, columns);
  }
  return astype(equal(diagonals_of("eye", full(graph, {rows, columns}, 0)), diagonal), dtype);
}

Value linspace(const Value& start, const Value& stop, int64_t count, bool includes_stop) {
  require_count("linspace", start, count);
  const DType dtype = ops::real_dtype(ops::common_dtype(start, stop));
  const std::vector<Value> bounds = ops::align("linspace", start, stop, promote(dtype, DType::F64));
  const Shape column = ops::replace_axes(Shape(bounds[0].rank(), 1), 0, 0, {count});
  const Value steps = reshape(arange(start.graph(), count, DType::F64), column);
  const int64_t intervals = std::max<int64_t>(includes_stop ? count - 1 : count, 1);
  const Value points = steps * ((bounds[1] - bounds[0]) / intervals) + bounds[0];
  return astype(where(equal(steps, intervals), bounds[1], points), dtype);
}

std::vector<Value> meshgrid(const std::vector<Value>& vectors, bool is_cartesian) {
  std::vector<Value> grids;
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    if (vectors[i].rank() != 1) {
      ops::reject<ShapeError>(vectors[i], "meshgrid: expected vectors, got {}",
                              to_string(vectors[i].type()));
    }
    Shape shape(vectors.size(), 1);
    shape[is_cartesian && vectors.size() > 1 && i < 2 ? 1 - i : i] = vectors[i].size();
    grids.push_back(reshape(vectors[i], shape));
  }
  return broadcast_arrays(grids);
}

Value tril(const Value& x, int64_t diagonal) {
  return where(diagonals_of("tril", x) <= diagonal, x, false);
}

Value triu(const Value& x, int64_t diagonal) {
  return where(diagonals_of("triu", x) >= diagonal, x, false);
}

std::vector<Value> broadcast_arrays(const std::vector<Value>& values) {
  return ops::broadcast_all("broadcast_arrays", values);
}

Value moveaxis(const Value& x, const Axes& sources, const Axes& destinations) {
  if (sources.size() != destinations.size()) {
    ops::reject<ShapeError>(x, "moveaxis: expected a destination for each of {}, got {}",
                            to_string(sources), to_string(destinations));
  }
  const std::vector<bool> is_moved = ops::select_axes("moveaxis", x, sources);
  const std::vector<bool> is_filled = ops::select_axes("moveaxis", x, destinations);
  Axes order(x.rank());
  for (std::size_t i = 0; i < sources.size(); ++i) {
    order[ops::resolve_axis("moveaxis", x, destinations[i], x.rank())] = sources[i];
  }
  int64_t next = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (is_filled[axis]) continue;
    while (is_moved[next]) ++next;
    order[axis] = next++;
  }
  return permute_dims(x, order);
}

Value roll(const Value& x, int64_t shift, int64_t axis) {
  axis = ops::resolve_axis("roll", x, axis, x.rank());
  if (x.extent(axis) == 0 || shift % x.extent(axis) == 0) return x;
  const int64_t seam = -(shift % x.extent(axis));
  return concat(
      {ops::slice_along(x, axis, {.start = seam}), ops::slice_along(x, axis, {.stop = seam})},
      axis);
}

Value tile(const Value& x, const std::vector<int64_t>& counts) {
  Value tiled = x;
  while (tiled.rank() < std::ssize(counts)) tiled = expand_dims(tiled, 0);
  int64_t axis = tiled.rank() - std::ssize(counts);
  for (const int64_t count : counts) {
    require_count("tile", x, count);
    if (count != 1) tiled = stretch(tiled, axis, axis, count);
    ++axis;
  }
  return tiled;
}

Value repeat(const Value& x, int64_t count, int64_t axis) {
  axis = ops::resolve_axis("repeat", x, axis, x.rank());
  require_count("repeat", x, count);
  return stretch(x, axis, axis + 1, count);
}

Value repeat(const Value& x, const Value& counts, int64_t axis, int64_t total) {
  axis = ops::resolve_axis("repeat", x, axis, x.rank());
  require_count("repeat", x, total);
  if (!is_integer(counts.dtype())) {
    ops::reject<DTypeError>(x, "repeat: expected integer counts, got {}", to_string(counts.type()));
  }
  const Shape shape = {x.extent(axis)};
  if (ops::broadcast_shapes(counts.shape(), shape) != shape) {
    ops::reject<ShapeError>(x,
                            "repeat: expected a count for each element along axis {} of {}, got {}",
                            axis, to_string(x.type()), to_string(counts.type()));
  }
  const Value ends = cumulative_sum(broadcast_to(astype(maximum(counts, 0), DType::I64), shape));
  return take(x, searchsorted(ends, arange(x.graph(), total), Side::Right), axis, IndexMode::Clamp);
}

std::vector<Value> unstack(const Value& x, int64_t axis) {
  axis = ops::resolve_axis("unstack", x, axis, x.rank());
  std::vector<Value> layers(x.extent(axis));
  for (int64_t i = 0; i < x.extent(axis); ++i) {
    layers[i] = squeeze(ops::slice_along(x, axis, {i, i + 1}), {axis});
  }
  return layers;
}

}  // namespace adjoin
