// ONNX's operators that sample an image between its pixels.
#include <algorithm>
#include <array>
#include <cmath>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

using Values = std::vector<Value>;

/// The weight of a pixel at `distance` from a sample, up to 1 for a line and up to 2 for a cubic.
Value linear_weight(const Value& distance) { return maximum(1 - distance, 0); }

Value cubic_weight(const Value& distance, double a) {
  const Value near = (((((a + 2) * distance) - (a + 3)) * distance) * distance) + 1;
  const Value far = a * (((((distance - 5) * distance) + 8) * distance) - 4);
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

/// What Resize does to one axis.
struct Stretch {
  int64_t axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  double scale = 1;
  /// `to`, before it is rounded.
  double length = 0;
  /// The region of interest, as fractions of the axis.
  double start = 0;
  double end = 1;
};

int64_t whole_extent(double length) {
  constexpr double kLongest = 1 << 30;
  if (length >= 0 && length <= kLongest) return static_cast<int64_t>(length);
  fail<ShapeError>("cannot resize an axis to {} elements", length);
}

void apply_sizes(const Call& call, std::vector<Stretch>& stretches) {
  const Shape sizes = call.list("sizes", 3);
  require_length("sizes", sizes.size(), stretches.size());
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    stretches[index].length = static_cast<double>(sizes[index]);
    stretches[index].to = whole_extent(stretches[index].length);
    stretches[index].scale = stretches[index].length / static_cast<double>(stretches[index].from);
  }
  const std::string policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = policy == "not_larger" ? least.scale : most.scale;
    stretch.length = stretch.scale * static_cast<double>(stretch.from);
    stretch.to = whole_extent(stretch.length + 0.5);
  }
}

/// The simple fraction that an f32 scale was rounded from, if there is one. Taken as it is, the f32
/// nearest to 0.6 would put element 3 of a result just before element 5 of the input.
double intended_scale(float scale) {
  constexpr int kLargestDenominator = 1000;
  for (int denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double fraction = std::round(double{scale} * denominator) / denominator;
    if (static_cast<float>(fraction) == scale) return fraction;
  }
  return scale;
}

std::vector<Stretch> read_stretches(const Call& call, bool has_region) {
  const Value x = call.input(0);
  std::vector<Stretch> stretches;
  for (const int64_t axis :
       resolve_axes(call.integers("axes", axes_between(0, x.rank())), x.rank()))
    stretches.push_back({axis, x.extent(axis)});
  if (has_region) {
    if (!call.input(1)) throw FormatError("expected 'roi' to be given");
    const std::vector<double> region = call.known<double>(call.input(1));
    require_length("roi", region.size(), 2 * stretches.size());
    for (std::size_t index = 0; index < stretches.size(); ++index) {
      stretches[index].start = region[index];
      stretches[index].end = region[stretches.size() + index];
    }
  }
  if (call.input(3) && call.input(3).size() > 0) {
    apply_sizes(call, stretches);
    return stretches;
  }
  const Value given = call.input(call.opset() < 11 ? 1 : 2);
  const std::vector<float> scales = given ? call.known<float>(given) : call.reals("scales");
  require_length("scales", scales.size(), stretches.size());
  for (std::size_t index = 0; index < scales.size(); ++index) {
    Stretch& stretch = stretches[index];
    stretch.scale = intended_scale(scales[index]);
    // In f32, as exporters compute it: 10 times the f32 nearest to 0.7 must be 7.
    stretch.length = scales[index] * static_cast<float>(stretch.from);
    stretch.to = whole_extent(stretch.length);
  }
  return stretches;
}

/// Where in the input each element of the result lies, in f64.
Value source_coordinates(const Graph& graph, const Stretch& stretch, std::string_view mode) {
  Value index = arange(graph, stretch.to, DType::F64);
  const auto last = static_cast<double>(stretch.from - 1);
  if (mode == "asymmetric") return index / stretch.scale;
  if (mode == "tf_half_pixel_for_nn") return (index + 0.5) / stretch.scale;
  if (mode == "align_corners" || mode == "tf_crop_and_resize") {
    if (stretch.to == 1)
      return full_like(index,
                       mode == "align_corners" ? 0 : (stretch.start + stretch.end) * last / 2);
    return (stretch.start * last) +
           (index * ((stretch.end - stretch.start) * last) / (stretch.to - 1));
  }
  if (mode == "pytorch_half_pixel" && stretch.to == 1) return index;
  Value centres = ((index + 0.5) / stretch.scale) - 0.5;
  if (mode != "half_pixel_symmetric") return centres;
  return centres + ((last + 1) / 2 * (1 - (static_cast<double>(stretch.to) / stretch.length)));
}

Value pixel_index(const Value& coordinates, int64_t extent) {
  return astype(clip(coordinates, 0, extent - 1), DType::I64);
}

Value nearest_pixels(const Call& call, const Value& x, const Stretch& stretch,
                     const Value& coordinates) {
  std::string rule =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (call.opset() < 11) rule = stretch.scale < 1 ? "ceil" : "floor";
  // A tie must stay one although a scale such as 1/3 is rounded.
  constexpr double kSlack = 1e-9;
  const double shift = (rule.starts_with("round") ? 0.5 : 0);
  const Value whole = rule == "floor" || rule == "round_prefer_ceil"
                          ? floor(coordinates + (shift + kSlack))
                          : ceil(coordinates - (shift + kSlack));
  return take(x, pixel_index(whole, stretch.from), stretch.axis, IndexMode::Clamp);
}

Value blended_pixels(const Call& call, const Value& x, const Stretch& stretch,
                     const Value& coordinates, bool is_cubic) {
  // Against aliasing, the filter widens as the image shrinks.
  const double narrowing = call.flag("antialias", false) ? std::min(stretch.scale, 1.0) : 1;
  const int64_t reach = whole_extent(std::ceil((is_cubic ? 2 : 1) / narrowing));
  const Value samples = expand_dims(coordinates, 1);
  const Value pixels = floor(samples) + (arange(x.graph(), 2 * reach, DType::F64) - (reach - 1));
  const Value distances = abs(pixels - samples) * narrowing;
  Value weights = is_cubic ? cubic_weight(distances, call.real("cubic_coeff_a", -0.75F))
                           : linear_weight(distances);
  if (call.flag("exclude_outside", false))
    weights = where(logical_and(pixels >= 0, pixels < stretch.from), weights, 0);
  weights = weights / sum(weights, {Axes{1}, true});

  Shape shape(x.rank() - stretch.axis + 1, 1);
  std::ranges::copy(weights.shape(), shape.begin());
  const Value taps = take(x, pixel_index(pixels, stretch.from), stretch.axis, IndexMode::Clamp);
  return sum(taps * reshape(astype(weights, x.dtype()), shape), {Axes{stretch.axis + 1}});
}

/// One axis at a time.
Results resize(const Call& call) {
  const std::string filter = call.choice("mode", {"nearest", "linear", "cubic"});
  const std::string mode = call.opset() < 11
                               ? "asymmetric"
                               : call.choice("coordinate_transformation_mode",
                                             {"half_pixel", "half_pixel_symmetric",
                                              "pytorch_half_pixel", "align_corners", "asymmetric",
                                              "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const bool has_region = mode == "tf_crop_and_resize";
  const DType dtype = call.input(0).dtype();
  Value x = call.input(0);
  if (filter != "nearest") x = astype(x, promote(dtype, DType::F32));
  Value is_outside = full(call.graph(), {}, false, DType::Bool);
  for (const Stretch& stretch : read_stretches(call, has_region)) {
    if (stretch.to == stretch.from && stretch.scale == 1 && !has_region) continue;
    if (stretch.to == 0) {
      x = window_along(x, stretch.axis, 0, 0);
      continue;
    }
    const Value coordinates = source_coordinates(call.graph(), stretch, mode);
    x = filter == "nearest" ? nearest_pixels(call, x, stretch, coordinates)
                            : blended_pixels(call, x, stretch, coordinates, filter == "cubic");
    const Value is_before = coordinates < 0;
    const Value is_beyond = logical_or(is_before, coordinates > stretch.from - 1);
    is_outside = logical_or(is_outside, along_axis(is_beyond, stretch.axis, x.rank()));
  }
  if (has_region) x = where(is_outside, call.real("extrapolation_value", 0), x);
  return astype(is_float(x.dtype()) && !is_float(dtype) ? round(x) : x, dtype);
}

/// One of the pixels along an axis that a sample blends.
struct Tap {
  Value index;
  Value weight;
};

/// `grid` runs from -1 to 1 over an axis of `extent` pixels.
std::vector<Tap> grid_taps(const Call& call, const Value& grid, int64_t extent) {
  const std::string filter =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns = call.flag("align_corners", false);
  const Value sample = aligns ? (grid + 1) / 2 * (extent - 1) : (((grid + 1) * extent) - 1) / 2;
  std::vector<Tap> taps;
  const auto add = [&](Value pixel, Value weight) {
    if (padding == "zeros") weight = where(logical_and(pixel >= 0, pixel < extent), weight, 0);
    if (padding == "reflection" && extent > 1) {
      const int64_t period = 2 * (aligns ? extent - 1 : extent);
      pixel = minimum(pixel % period, (aligns ? period : period - 1) - (pixel % period));
    }
    taps.push_back({pixel_index(pixel, extent), weight});
  };
  if (filter == "nearest") {
    add(round(sample), ones_like(sample));
    return taps;
  }
  const Value fraction = sample - floor(sample);
  if (filter.ends_with("linear")) {
    add(floor(sample), 1 - fraction);
    add(floor(sample) + 1, fraction);
    return taps;
  }
  for (const int offset : {-1, 0, 1, 2})
    add(floor(sample) + offset, cubic_weight(abs(fraction - offset), -0.75));
  return taps;
}

/// The weighted sum over the taps of each axis after those that `indices` already has.
Value blend_taps(const Value& channels_last, const std::vector<std::vector<Tap>>& taps,
                 Values indices) {
  if (indices.size() > taps.size())
    return gather(channels_last, indices, {.mode = IndexMode::Clamp});
  Value total;
  indices.emplace_back();
  for (const Tap& tap : taps[indices.size() - 2]) {
    indices.back() = tap.index;
    const Value term = blend_taps(channels_last, taps, indices) * expand_dims(tap.weight, -1);
    total = total ? total + term : term;
  }
  return total;
}

Results grid_sample(const Call& call) {
  const Value x = call.input(0);
  const Value grid = widen_half(call.input(1));
  require_rank(x, 3, 5);
  require_rank(grid, x.rank(), x.rank());
  require_length("grid", grid.extent(-1), x.rank() - 2);
  require_length("grid", grid.extent(0), x.extent(0));
  // The grid lists the axes from the last to the first.
  const Values coordinates = unstack(flip(grid, {-1}), -1);
  std::vector<std::vector<Tap>> taps;
  for (int64_t axis = 2; axis < x.rank(); ++axis)
    taps.push_back(grid_taps(call, coordinates[axis - 2], x.extent(axis)));
  const Value y = blend_taps(moveaxis(x, {1}, {-1}), taps,
                             {positions(call.graph(), x.extent(0), 0, x.rank() - 1)});
  return astype(moveaxis(y, {-1}, {1}), x.dtype());
}

Results affine_grid(const Call& call) {
  const Value theta = widen_half(call.input(0));
  const Shape size = call.list("size", 1);
  const int64_t axes = bounded("spatial axes", std::ssize(size) - 2);
  require_shape(theta, {size[0], axes, axes + 1});
  const Values columns = unstack(theta, 2);
  Shape shape(axes + 2, 1);
  shape.front() = size[0];
  shape.back() = axes;
  Value grid = reshape(columns[axes], shape);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t extent = size[axis + 2];
    const Value index = arange(call.graph(), extent, theta.dtype());
    const Value line = call.flag("align_corners", false)
                           ? (2 * index / std::max<int64_t>(extent - 1, 1)) - 1
                           : (((2 * index) + 1) / extent) - 1;
    grid = grid + (along_axis(line, axis + 1, axes + 2) * reshape(columns[axes - 1 - axis], shape));
  }
  return astype(grid, call.input(0).dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Upsample", 7, resize, {1, 1, "mode scales"}},
    {"Upsample", 9, resize, {2, 2, "mode"}},
    {"Resize", 10, resize, {2, 2, "mode"}},
    {"Resize",
     11,
     resize,
     {1, 4,
      "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
      "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"}},
    {"GridSample", 16, grid_sample, {2, 2, "align_corners mode padding_mode"}},
    {"AffineGrid", 20, affine_grid, {2, 2, "align_corners"}},
});

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace adjoin::onnx
