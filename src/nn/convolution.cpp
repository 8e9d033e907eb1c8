// Convolution and pooling. Both lay each window out along axes of its own, with views:
// a convolution is then one matrix product, and pooling a reduction.
#include "adjoin/convolution.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "nn/definitions.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/windows.hpp"
#include "transforms/transpose.hpp"

namespace adjoin::nn {
namespace {

using ops::reject;
using std::int64_t;

/// No product of two numbers up to this overflows.
constexpr int64_t kLargestOption = std::numeric_limits<std::int32_t>::max();

/// How windows slide along one spatial axis.
struct Sliding {
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  std::pair<int64_t, int64_t> padding;

  int64_t reach() const { return (dilation * (window - 1)) + 1; }
  int64_t padded(int64_t extent) const { return padding.first + extent + padding.second; }
};
using Slidings = std::vector<Sliding>;

/// A list of options, with an entry for each of `axes`.
template <class Entry>
std::vector<Entry> per_axis(std::string_view name, std::string_view option,
                            const std::vector<Entry>& given, int64_t axes, const Entry& absent) {
  if (std::ssize(given) == axes) return given;
  if (given.size() > 1) {
    fail<ArgumentError>("{}: {} must have one entry, or one for each of {} spatial axes, got {}",
                        name, option, axes, given.size());
  }
  return std::vector<Entry>(axes, given.empty() ? absent : given[0]);
}

int64_t at_least(std::string_view name, std::string_view option, int64_t number, int64_t least) {
  if (number < least || number > kLargestOption) {
    fail<ArgumentError>("{}: {} must be from {} to {}, got {}", name, option, least, kLargestOption,
                        number);
  }
  return number;
}

Slidings slidings_of(std::string_view name, const Value& x, const Shape& window,
                     const PoolOptions& options) {
  if (x.rank() < 3) {
    reject<ShapeError>(x, "{}: expected [batch, channels, spatial axes...], got {}", name,
                       to_string(x.shape()));
  }
  const int64_t axes = x.rank() - 2;
  const Shape windows = per_axis<int64_t>(name, "window", window, axes, 0);
  const Shape strides = per_axis<int64_t>(name, "stride", options.stride, axes, 1);
  const Shape dilations = per_axis<int64_t>(name, "dilation", options.dilation, axes, 1);
  const Padding padding = per_axis(name, "padding", options.padding, axes, {0, 0});
  Slidings slidings;
  for (int64_t i = 0; i < axes; ++i) {
    slidings.push_back({at_least(name, "window", windows[i], 1),
                        at_least(name, "stride", strides[i], 1),
                        at_least(name, "dilation", dilations[i], 1),
                        {at_least(name, "padding", padding[i].first, 0),
                         at_least(name, "padding", padding[i].second, 0)}});
  }
  return slidings;
}

/// Replaces `axis` by two: the place within a window, and the window.
Value unfold(const Value& x, int64_t axis, const Sliding& sliding) {
  if (sliding.stride != sliding.window || sliding.dilation != 1) {
    return ops::Windows{axis, sliding.window, sliding.stride, sliding.dilation}.over(x);
  }
  // Windows that tile the axis are a reshape, whose transpose adds nothing up.
  const int64_t count = x.extent(axis) / sliding.window;
  const Value tiles = reshape(ops::slice_along(x, axis, {0, count * sliding.window}),
                              ops::replace_axes(x.shape(), axis, 1, {count, sliding.window}));
  return ops::with_axis_moved(tiles, axis + 1, axis);
}

void require_fit(std::string_view name, const Value& x, const Slidings& slidings) {
  for (int64_t i = 0; i < std::ssize(slidings); ++i) {
    if (slidings[i].padded(x.extent(2 + i)) < slidings[i].reach()) {
      reject<ShapeError>(x, "{}: a window that spans {} does not fit axis {} of {}, padded to {}",
                         name, slidings[i].reach(), 2 + i, to_string(x.shape()),
                         slidings[i].padded(x.extent(2 + i)));
    }
  }
}

/// Replaces the spatial axes, which start at `first`, by [places within a window..., windows...].
Value unfold_all(Value x, int64_t first, const Slidings& slidings, const Operand& fill) {
  const int64_t axes = std::ssize(slidings);
  Padding widths(x.rank());
  for (int64_t i = 0; i < axes; ++i) widths[first + i] = slidings[i].padding;
  if (widths != Padding(x.rank())) x = pad(x, widths, fill);
  Axes order(x.rank() + axes);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = axes - 1; i >= 0; --i) {
    x = unfold(x, first + i, slidings[i]);
    order[first + i] = first + (2 * i);
    order[first + axes + i] = first + (2 * i) + 1;
  }
  return permute_dims(x, order);
}

/// [batch, channels, places within a window..., windows...]
Value windows_of(std::string_view name, const Value& x, const Slidings& slidings,
                 const Operand& fill) {
  require_fit(name, x, slidings);
  return unfold_all(x, 2, slidings, fill);
}

// Convolution

Slidings conv_slidings(std::string_view name, const Value& x, const Value& weights,
                       const ConvOptions& options) {
  if (weights.rank() != x.rank() || x.rank() < 3) {
    reject<ShapeError>(x, "{}: expected x and weights of one rank, at least 3, got {} and {}", name,
                       to_string(x.shape()), to_string(weights.shape()));
  }
  if (weights.extent(0) % at_least(name, "groups", options.groups, 1) != 0) {
    reject<ShapeError>(x, "{}: {} groups must divide the first axis of weights, got {}", name,
                       options.groups, to_string(weights.shape()));
  }
  return slidings_of(name, x, {weights.shape().begin() + 2, weights.shape().end()},
                     {options.stride, options.padding, options.dilation});
}

/// Patches times filters, with channels last throughout. A line of a patch is then one stretch of
/// memory, so a product can read patches where they lie.
Value with_filters_as_columns(const Value& x, const Value& weights, const Slidings& slidings,
                              int64_t groups) {
  const int64_t axes = std::ssize(slidings);
  const int64_t last = axes + 1;
  const Value windows = unfold_all(ops::with_axis_moved(x, 1, last), 1, slidings, 0);
  const Value grouped = reshape(
      windows, ops::replace_axes(windows.shape(), last + axes, 1, {groups, weights.extent(1)}));
  // To [groups, batch, windows..., places within a window..., channels].
  Axes order(grouped.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + last, order.end() - 2);
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  const Value patches = permute_dims(grouped, order);

  Shape result(patches.shape().begin() + 1, patches.shape().begin() + 1 + last);
  const int64_t depth = element_count({weights.shape().begin() + 1, weights.shape().end()});
  const Value filters =
      reshape(ops::with_axis_moved(weights, 1, last), {groups, weights.extent(0) / groups, depth});
  const Value product =
      matmul(reshape(patches, {groups, element_count(result), depth}), matrix_transpose(filters));
  result.push_back(weights.extent(0));
  return ops::with_axis_moved(reshape(ops::with_axis_moved(product, 0, 1), result), last, 1);
}

/// For one filter to a group, which would not fill a vector: filters times patches.
Value with_filters_as_rows(const Value& x, const Value& weights, const Slidings& slidings,
                           int64_t groups) {
  const Value windows = unfold_all(x, 2, slidings, 0);
  // The batch joins the windows as columns, so that each group has one large product.
  const int64_t axes = std::ssize(slidings);
  Axes order(windows.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.end() - axes);
  Shape result(windows.shape().end() - axes, windows.shape().end());
  result.insert(result.begin(), x.extent(0));
  const int64_t depth = element_count({weights.shape().begin() + 1, weights.shape().end()});
  const Value product =
      matmul(reshape(weights, {groups, weights.extent(0) / groups, depth}),
             reshape(permute_dims(windows, order), {groups, depth, element_count(result)}));

  result.insert(result.begin(), weights.extent(0));
  return ops::with_axis_moved(reshape(product, result), 0, 1);
}

Value correlate(std::string_view name, const Value& x, const Value& weights,
                const Slidings& slidings, int64_t groups) {
  require_fit(name, x, slidings);
  return weights.extent(0) > groups ? with_filters_as_columns(x, weights, slidings, groups)
                                    : with_filters_as_rows(x, weights, slidings, groups);
}

DType conv_dtype(const Value& x, const Value& weights, const Value& bias) {
  const DType dtype = promote(x.dtype(), weights.dtype());
  return bias ? promote(dtype, bias.dtype()) : dtype;
}

Value with_bias(std::string_view name, const Value& y, const Value& bias, DType dtype) {
  if (!bias) return astype(y, dtype);
  Shape channels(y.rank() - 1, 1);
  channels[0] = y.extent(1);
  const Value shift = fitted(name, "bias", widened(bias, dtype), {y.extent(1)});
  return astype(y + reshape(shift, channels), dtype);
}

// Pooling

Slidings pool_slidings(std::string_view name, const Value& x, const Shape& window,
                       PoolOptions options) {
  if (options.stride.empty()) options.stride = window;
  return slidings_of(name, x, window, options);
}

ReduceOptions within_windows(const Slidings& slidings) {
  Axes axes(slidings.size());
  std::iota(axes.begin(), axes.end(), 2);
  return {.axes = axes};
}

Scalar lowest(DType dtype) {
  if (is_float(dtype)) return -std::numeric_limits<double>::infinity();
  if (!is_signed_integer(dtype)) return false;
  return std::numeric_limits<int64_t>::lowest() >> (64 - (8 * size_bytes(dtype)));
}

}  // namespace

Value conv(const Value& x, const Value& weights, const Value& bias, const ConvOptions& options) {
  constexpr std::string_view kName = "conv";
  const Slidings slidings = conv_slidings(kName, x, weights, options);
  if (x.extent(1) % options.groups != 0 || x.extent(1) / options.groups != weights.extent(1)) {
    reject<ShapeError>(x, "{}: x must have {} groups of {} channels for weights {}, got {}", kName,
                       options.groups, weights.extent(1), to_string(weights.shape()),
                       to_string(x.shape()));
  }
  const DType dtype = conv_dtype(x, weights, bias);
  const Value y =
      correlate(kName, widened(x, dtype), widened(weights, dtype), slidings, options.groups);
  return with_bias(kName, y, bias, dtype);
}

Value conv_transpose(const Value& x, const Value& weights, const Value& bias,
                     const ConvOptions& options, const Shape& output_padding) {
  constexpr std::string_view kName = "conv_transpose";
  const Slidings slidings = conv_slidings(kName, x, weights, options);
  if (x.extent(1) != weights.extent(0)) {
    reject<ShapeError>(x, "{}: x must have {} channels for weights {}, got {}", kName,
                       weights.extent(0), to_string(weights.shape()), to_string(x.shape()));
  }
  const Shape extra = per_axis<int64_t>(kName, "output_padding", output_padding, x.rank() - 2, 0);
  Shape shape = {x.extent(0), element_count({weights.extent(1), options.groups})};
  for (std::size_t i = 0; i < slidings.size(); ++i) {
    const Sliding& sliding = slidings[i];
    if (extra[i] < 0 || extra[i] >= sliding.stride) {
      fail<ArgumentError>("{}: output_padding must be from 0 to {}, below the stride, got {}",
                          kName, sliding.stride - 1, extra[i]);
    }
    const int64_t count = x.shape()[2 + i];
    shape.push_back(element_count({count, sliding.stride}) - sliding.stride + sliding.reach() +
                    extra[i] - sliding.padded(0));
    if (count == 0 || shape.back() < 1) {
      reject<ShapeError>(x, "{}: nothing is left of axis {} of {} without the padding", kName,
                         2 + i, to_string(x.shape()));
    }
  }

  const DType dtype = ops::real_dtype(conv_dtype(x, weights, bias));
  const Value cotangent = widened(x, dtype);
  const Value known = widened(weights, dtype);
  Graph forward("conv");
  const Value linear = forward.input("x", shape, known.dtype());
  const Value factor = forward.input("weights", known.shape(), known.dtype());
  forward.set_outputs({correlate(kName, linear, factor, slidings, options.groups)});
  // The operands may belong to nested graphs, of which an operation on both finds the innermost.
  const Graph target = (sum(cotangent) + sum(known)).graph();
  const std::vector<Value> leaves = {{}, known};
  const Value y =
      transforms::transpose(target, forward, leaves, {&cotangent, 1}).leaf_cotangents[0];
  return with_bias(kName, y ? y : full(target, shape, 0, known.dtype()), bias, dtype);
}

Value max_pool(const Value& x, const Shape& window, const PoolOptions& options) {
  const Slidings slidings = pool_slidings("max_pool", x, window, options);
  return max(windows_of("max_pool", x, slidings, lowest(x.dtype())), within_windows(slidings));
}

Value avg_pool(const Value& x, const Shape& window, const PoolOptions& options,
               bool count_include_pad) {
  constexpr std::string_view kName = "avg_pool";
  const DType dtype = result_dtype(kName, x);
  const Slidings slidings = pool_slidings(kName, x, window, options);
  const Value windows = windows_of(kName, widened(x, dtype), slidings, 0);
  if (count_include_pad) return astype(mean(windows, within_windows(slidings)), dtype);
  Shape plane = x.shape();
  plane[0] = plane[1] = 1;
  const Value ones = full(x.graph(), plane, 1, windows.dtype());
  const Value counts = sum(windows_of(kName, ones, slidings, 0), within_windows(slidings));
  return astype(sum(windows, within_windows(slidings)) / counts, dtype);
}

}  // namespace adjoin::nn
