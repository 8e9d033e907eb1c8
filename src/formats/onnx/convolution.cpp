// ONNX's operators that slide a window: convolution and pooling.
#include "formats/onnx/convolution.hpp"

#include <algorithm>
#include <array>

#include "adjoin/arrays.hpp"
#include "adjoin/convolution.hpp"
#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "ops/operands.hpp"

namespace adjoin::onnx {
namespace {

/// Each list has an entry for every spatial axis.
struct Window {
  Shape size;
  Shape strides;
  Shape dilations;
  nn::Padding padding;
  /// What `ceil_mode` adds after the padding.
  nn::Padding overhang;

  std::size_t axes() const { return size.size(); }
  int64_t reach(std::size_t axis) const { return ((size[axis] - 1) * dilations[axis]) + 1; }
  /// How many windows fit along `axis`.
  int64_t count(std::size_t axis, int64_t extent) const {
    return divide_down(extent + padding[axis].first + padding[axis].second + overhang[axis].second -
                           reach(axis),
                       strides[axis]) +
           1;
  }
  /// The least extent that holds `count` windows, with its padding.
  int64_t span(std::size_t axis, int64_t count) const {
    return ((bounded("extent", count, 0) - 1) * strides[axis]) + reach(axis);
  }
  nn::PoolOptions pooling() const {
    nn::PoolOptions options{strides, padding, dilations};
    for (std::size_t axis = 0; axis < axes(); ++axis)
      options.padding[axis].second += overhang[axis].second;
    return options;
  }
};

Shape spatial_shape(const Value& x) {
  require_rank(x, 3);
  return {x.shape().begin() + 2, x.shape().end()};
}

Shape read_list(const Call& call, std::string_view name, std::size_t length, int64_t least) {
  Shape entries = call.integers(name, Shape(length, least));
  require_length(name, entries.size(), length);
  for (const int64_t entry : entries) bounded(name, entry, least);
  return entries;
}

std::string read_auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

std::pair<int64_t, int64_t> share_padding(int64_t total, std::string_view auto_pad) {
  const int64_t half = std::max<int64_t>(total, 0) / 2;
  const int64_t before = auto_pad == "SAME_UPPER" || total < 0 ? half : total - half;
  return {before, total - before};
}

/// With only the padding that `pads` gives.
Window read_window(const Call& call, Shape size, std::size_t axes) {
  require_length("kernel_shape", size.size(), axes);
  if (call.integers("kernel_shape", size) != size)
    fail<ShapeError>("expected 'kernel_shape' to be {}", to_string(size));
  for (const int64_t extent : size) bounded("kernel_shape", extent);
  Window window{std::move(size), read_list(call, "strides", axes, 1),
                read_list(call, "dilations", axes, 1), nn::Padding(axes), nn::Padding(axes)};
  if (read_auto_pad(call) != "NOTSET") return window;
  const Shape pads = read_list(call, "pads", 2 * axes, 0);
  for (std::size_t axis = 0; axis < axes; ++axis)
    window.padding[axis] = {pads[axis], pads[axes + axis]};
  return window;
}

Window fit_window(const Call& call, const Value& x, Shape size) {
  const Shape extents = spatial_shape(x);
  Window window = read_window(call, std::move(size), extents.size());
  const std::string auto_pad = read_auto_pad(call);
  for (std::size_t axis = 0; axis < window.axes(); ++axis) {
    const int64_t stride = window.strides[axis];
    if (auto_pad.starts_with("SAME")) {
      const int64_t total = window.span(axis, divide_up(extents[axis], stride)) - extents[axis];
      window.padding[axis] = share_padding(std::max<int64_t>(total, 0), auto_pad);
    } else if (call.flag("ceil_mode", false) && auto_pad == "NOTSET") {
      // The last window may hang over the end, but must start before the end of the input.
      const auto [before, after] = window.padding[axis];
      const int64_t padded = before + extents[axis] + after;
      int64_t last_start = round_up(padded - window.reach(axis), stride);
      if (last_start >= before + extents[axis]) last_start -= stride;
      window.overhang[axis].second = std::max<int64_t>(last_start + window.reach(axis) - padded, 0);
    }
  }
  return window;
}

Window pooling_window(const Call& call) {
  return fit_window(call, call.input(0), call.integers("kernel_shape", {}));
}

Value pad_spatially(const Value& x, nn::Padding padding, Scalar fill) {
  padding.insert(padding.begin(), 2, {0, 0});
  return pad(x, padding, fill);
}

/// Each spatial axis of the padded `x` becomes two: the window's number, and the place within it.
Value unfold(Value x, const Window& window, Scalar fill) {
  const Shape extents = spatial_shape(x);
  x = pad_spatially(x, window.pooling().padding, fill);
  for (std::size_t axis = 0; axis < window.axes(); ++axis) {
    const Value starts =
        positions(x.graph(), window.count(axis, extents[axis]), 0, 2) * window.strides[axis];
    x = take(x, starts + (arange(x.graph(), window.size[axis]) * window.dilations[axis]),
             2 + (2 * static_cast<int64_t>(axis)), IndexMode::Clamp);
  }
  return x;
}

Results convolution(const Call& call) {
  return convolve(call, call.input(0), call.input(1), call.input(2));
}

/// The padding is cut from the whole result, or added to it where `output_shape` asks for more.
Results transposed_convolution(const Call& call) {
  const Shape extents = spatial_shape(call.input(0));
  const Window window = read_window(call, spatial_shape(call.input(1)), extents.size());
  const Shape extra = read_list(call, "output_padding", window.axes(), 0);
  Shape wanted = call.integers("output_shape", {});
  if (wanted.size() == window.axes() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty()) require_length("output_shape", wanted.size(), window.axes());
  const std::string auto_pad = read_auto_pad(call);

  Value y = nn::conv_transpose(call.input(0), call.input(1), {},
                               {window.strides, {}, window.dilations, call.integer("group", 1)});
  for (int64_t axis = 0; axis < std::ssize(extents); ++axis) {
    const int64_t whole = window.span(axis, extents[axis]) + extra[axis];
    std::pair<int64_t, int64_t> cut = window.padding[axis];
    if (!wanted.empty()) {
      cut = share_padding(whole - bounded("output_shape", wanted[axis], 0), auto_pad);
    } else if (auto_pad.starts_with("SAME")) {
      cut = share_padding(whole - (extents[axis] * window.strides[axis]), auto_pad);
    }
    y = window_along(y, axis + 2, cut.first,
                     bounded("output extent", whole - cut.first - cut.second, 0));
  }
  return call.input(2) ? y + along_axis(call.input(2), 1, y.rank()) : y;
}

Results causal_convolution(const Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input(1);
  require_rank(x, 3, 3);
  require_shape(weights, {x.extent(1), 1, weights.extent(2)});
  const int64_t dilation = bounded("dilation", call.integer("dilation", 1));
  const Shape state = {x.extent(0), x.extent(1),
                       (bounded("kernel size", weights.extent(2)) - 1) * dilation};
  const Value past = call.input(3) ? call.input(3) : full(call.graph(), state, 0, x.dtype());
  require_shape(past, state);
  const Value samples = concat({past, x}, 2);
  Value y = x;
  if (x.size() > 0) {
    y = nn::conv(widen_half(samples), widen_half(weights),
                 call.input(2) ? widen_half(call.input(2)) : Value(),
                 {.dilation = {dilation}, .groups = x.extent(1)});
  }
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = nn::silu(y);
  return std::vector{astype(y, x.dtype()), window_along(samples, 2, x.extent(2), state[2])};
}

/// The second output has the place, in the flattened input, of each window's first maximum.
Results max_pool(const Call& call) {
  const Value x = call.input(0);
  const Window window = pooling_window(call);
  const Value y = nn::max_pool(x, window.size, window.pooling());
  if (!call.wants(1)) return y;

  ReduceOptions within{Axes()};
  Value maxima = y;
  for (int64_t axis = 3; axis < (2 * x.rank()) - 2; axis += 2) {
    within.axes->push_back(axis);
    maxima = expand_dims(maxima, axis);
  }
  const Value all = arange(call.graph(), x.size());
  const Value elements = unfold(x, window, 0);
  const Value places = unfold(reshape(all, x.shape()), window, x.size());
  const Value first =
      min(where(logical_or(equal(elements, maxima), isnan(elements)), places, x.size()), within);
  if (!call.flag("storage_order", false)) return std::vector{y, first};

  Axes order = axes_between(0, x.rank());
  std::reverse(order.begin() + 2, order.end());
  const Value by_columns = permute_dims(reshape(all, ops::permuted(x.shape(), order)), order);
  return std::vector{y, take(reshape(by_columns, {-1}), first, 0, IndexMode::Clamp)};
}

/// The overhang never counts toward a mean, even if the padding does.
Results average_pool(const Call& call) {
  const Value x = call.input(0);
  const Window window = pooling_window(call);
  const bool counts_padding = call.flag("count_include_pad", false);
  if (!counts_padding || window.overhang == nn::Padding(window.axes())) {
    return nn::avg_pool(x, window.size, window.pooling(), counts_padding);
  }
  // ONNX's own test counts a dilated window's overhang, against the rule for all others.
  if (window.dilations != Shape(window.axes(), 1))
    throw UnsupportedError("'count_include_pad' with dilated windows that overhang");
  return nn::avg_pool(pad_spatially(x, window.padding, 0), window.size,
                      {window.strides, window.overhang, window.dilations}, false);
}

Results lp_pool(const Call& call) {
  const Window window = pooling_window(call);
  const auto order = static_cast<double>(bounded("p", call.integer("p", 2)));
  const Value means =
      nn::avg_pool(pow(abs(widen_half(call.input(0))), order), window.size, window.pooling());
  return astype(pow(means * element_count(window.size), 1 / order), call.input(0).dtype());
}

template <Value (*Function)(const Value&, const ReduceOptions&)>
Results global_pool(const Call& call) {
  return Function(call.input(0), {axes_between(2, call.input(0).rank()), true});
}

Results global_lp_pool(const Call& call) {
  const Value x = call.input(0);
  const auto order = static_cast<double>(bounded("p", call.integer("p", 2)));
  // Dividing by the largest element keeps the powers in range.
  const ReduceOptions spatial{axes_between(2, x.rank()), true};
  const Value magnitudes = abs(widen_half(x));
  const Value peak = stop_gradient(max(magnitudes, spatial));
  const Value unit = where(logical_and(peak > 0, isfinite(peak)), peak, 1);
  return astype(unit * pow(sum(pow(magnitudes / unit, order), spatial), 1 / order), x.dtype());
}

/// The indices count places in the result, whichever way its shape is given.
Results max_unpool(const Call& call) {
  const Value x = call.input(0);
  require_shape(call.input(1), x.shape());
  const Window window =
      read_window(call, call.integers("kernel_shape", {}), spatial_shape(x).size());
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < window.axes(); ++axis) {
    shape[axis + 2] = window.span(axis, shape[axis + 2]) - window.padding[axis].first -
                      window.padding[axis].second;
  }
  shape = call.optional_list("output_shape", 2).value_or(shape);
  return reshape(
      scatter(full(call.graph(), {element_count(shape)}, 0, x.dtype()), {call.input(1)}, x), shape);
}

Results columns_to_image(const Call& call) {
  const Value x = call.input(0);
  require_rank(x, 3, 3);
  Shape shape = call.list("image_shape", 1);
  const Window window = read_window(call, call.list("block_shape", 2), shape.size());
  const int64_t pixels = element_count(shape);
  shape.insert(shape.begin(), {1, 1});
  // Padding gets a place past the end, where the scatter drops it.
  const Value windows = unfold(reshape(arange(call.graph(), pixels), shape), window, pixels);
  Axes order = {0, 1};
  for (const int64_t first : {3, 2}) {
    for (int64_t axis = first; axis < windows.rank(); axis += 2) order.push_back(axis);
  }
  const Value places =
      reshape(permute_dims(windows, order), {element_count(window.size), x.extent(2)});
  shape[0] = x.extent(0);
  shape[1] = x.extent(1) / places.extent(0);
  const Value image = full(call.graph(), {shape[0], shape[1], pixels}, 0, x.dtype());
  const Value blocks = reshape(x, {shape[0], shape[1], places.extent(0), x.extent(2)});
  return reshape(scatter_add(image, {places}, blocks, {2, IndexMode::Fill}), shape);
}

Results local_response_normalization(const Call& call) {
  const Value x = widen_half(call.input(0));
  require_rank(x, 2);
  const int64_t size = bounded("size", call.integer("size"));
  const Value squares = expand_dims(flatten_from(square(x), 2), 1);
  const Value means = nn::avg_pool(squares, {size, 1}, {{1}, {{(size - 1) / 2, size / 2}, {0, 0}}});
  const Value base = call.real("bias", 1) + (call.real("alpha", 1e-4F) * reshape(means, x.shape()));
  return astype(x * pow(base, -call.real("beta", 0.75F)), call.input(0).dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Conv", 1, convolution, {2, 3, kConvAttributes}},
    {"ConvTranspose",
     1,
     transposed_convolution,
     {2, 3, "auto_pad dilations group kernel_shape pads strides output_padding output_shape"}},
    {"CausalConvWithState", 27, causal_convolution, {2, 4, "activation dilation", 2}},
    {"MaxPool",
     1,
     max_pool,
     {1, 1, "auto_pad ceil_mode dilations kernel_shape pads strides storage_order", 2}},
    {"AveragePool",
     7,
     average_pool,
     {1, 1, "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad"}},
    {"LpPool", 2, lp_pool, {1, 1, "auto_pad ceil_mode dilations kernel_shape pads strides p"}},
    {"GlobalMaxPool", 1, global_pool<max>},
    {"GlobalAveragePool", 1, global_pool<mean>},
    {"GlobalLpPool", 2, global_lp_pool, {1, 1, "p"}},
    {"MaxUnpool", 9, max_unpool, {2, 3, "kernel_shape pads strides"}},
    {"Col2Im", 18, columns_to_image, {3, 3, "dilations pads strides"}},
    {"LRN", 1, local_response_normalization, {1, 1, "alpha beta bias size"}},
});

}  // namespace

Value convolve(const Call& call, const Value& x, const Value& weights, const Value& bias) {
  const Window window = fit_window(call, x, spatial_shape(weights));
  return nn::conv(x, weights, bias,
                  {window.strides, window.padding, window.dilations, call.integer("group", 1)});
}

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace adjoin::onnx
