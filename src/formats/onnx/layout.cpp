// ONNX's operators that move elements without computing on them.
#include <algorithm>
#include <array>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"
#include "ops/operands.hpp"

namespace adjoin::onnx {
namespace {

/// An extent of 0 copies the input's, unless `allowzero` is set.
Results reshape_to(const Call& call) {
  const Value x = call.input(0);
  Shape shape = call.list("shape", 1);
  if (!call.flag("allowzero", false)) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.extent(axis);
    }
  }
  return reshape(x, std::move(shape));
}

Results flatten(const Call& call) {
  const Value x = call.input(0);
  const int64_t given = call.integer("axis", 1);
  const auto middle =
      x.shape().begin() + (given == x.rank() ? given : resolve_axis(given, x.rank()));
  return reshape(
      x, {element_count({x.shape().begin(), middle}), element_count({middle, x.shape().end()})});
}

Results remove_axes(const Call& call) {
  const Value x = call.input(0);
  const Axes axes = call.optional_list("axes", 1).value_or(Axes());
  if (!axes.empty()) return squeeze(x, axes);
  Shape shape = x.shape();
  std::erase(shape, 1);
  return reshape(x, std::move(shape));
}

/// The axes are numbered as in the result.
Results insert_axes(const Call& call) {
  const Value x = call.input(0);
  const Axes given = call.list("axes", 1);
  Axes axes = resolve_axes(given, x.rank() + std::ssize(given));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Results transpose(const Call& call) {
  const Value x = call.input(0);
  Axes reversed = axes_between(0, x.rank());
  std::ranges::reverse(reversed);
  return permute_dims(x, call.optional_list("perm", 1).value_or(reversed));
}

/// The target shape is broadcast too: an extent of 1 in it keeps the input's.
Results expand(const Call& call) {
  const Value x = call.input(0);
  Shape shape = call.list("shape", 1);
  if (std::ssize(shape) < x.rank()) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
  for (int64_t back = 1; back <= x.rank(); ++back) {
    int64_t& extent = shape[shape.size() - back];
    if (extent == 1) extent = x.extent(-back);
  }
  return broadcast_to(x, shape);
}

Results tile(const Call& call) {
  const Value x = call.input(0);
  const std::vector<int64_t> repeats = call.list("repeats", 1);
  require_length("repeats", repeats.size(), x.rank());
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    spaced.insert(spaced.end(), {1, x.extent(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.extent(axis)});
    merged.push_back(element_count({repeats[axis], x.extent(axis)}));
  }
  return reshape(broadcast_to(reshape(x, spaced), repeated), merged);
}

Results concatenate(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  return concat({values.begin(), values.end()}, call.integer("axis"));
}

std::vector<int64_t> part_lengths(const Call& call, int64_t extent) {
  const int64_t count = call.output_count();
  std::vector<int64_t> lengths = call.optional_list("split", 1).value_or(std::vector<int64_t>());
  if (!lengths.empty()) return lengths;
  if (!call.has("num_outputs")) return std::vector<int64_t>(count, extent / count);
  if (call.integer("num_outputs") != count) {
    fail<FormatError>("expected {} outputs, got {}", call.integer("num_outputs"), count);
  }
  lengths.assign(count, divide_up(extent, count));
  lengths.back() = extent - ((count - 1) * lengths.front());
  return lengths;
}

Results split(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = resolve_axis(call.integer("axis", 0), x.rank());
  const int64_t extent = x.extent(axis);
  const std::vector<int64_t> lengths = part_lengths(call, extent);
  require_length("split", lengths.size(), call.output_count());

  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    if (length < 0 || length > extent - start) break;
    parts.push_back(ops::slice_along(x, axis, {start, start + length}));
    start += length;
  }
  if (start != extent || parts.size() != lengths.size()) {
    fail<ShapeError>("cannot split an axis of {} into {}", extent, to_string(lengths));
  }
  return parts;
}

/// ONNX's bounds differ from Python's in one case: going backward, a start before the first
/// element means the first element.
Slice python_range(int64_t start, int64_t end, int64_t step, int64_t extent) {
  const int64_t past = extent + 1;
  return {std::clamp(start, -extent, extent), std::clamp(end, -past, past),
          std::clamp(step, -past, past)};
}

Results slice_axes(const Call& call) {
  const Value x = call.input(0);
  const std::vector<int64_t> starts = call.list("starts", 1);
  const std::vector<int64_t> ends = call.list("ends", 2);
  const Axes axes = resolve_axes(
      call.optional_list("axes", 3).value_or(axes_between(0, std::ssize(starts))), x.rank());
  const std::vector<int64_t> steps =
      call.optional_list("steps", 4).value_or(std::vector<int64_t>(starts.size(), 1));
  require_length("ends", ends.size(), starts.size());
  require_length("axes", axes.size(), starts.size());
  require_length("steps", steps.size(), starts.size());

  std::vector<Slice> ranges(x.rank());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    ranges[axes[index]] =
        python_range(starts[index], ends[index], steps[index], x.extent(axes[index]));
  }
  return slice(x, ranges);
}

/// Pads one axis with copies of its own elements.
Value pad_from_within(const Value& x, int64_t axis, int64_t before, int64_t after,
                      std::string_view mode) {
  if (before == 0 && after == 0) return x;
  const int64_t extent = x.extent(axis);
  if (extent == 0) fail<ShapeError>("cannot pad an empty axis in mode '{}'", mode);
  Value positions = arange(x.graph(), before + extent + after) - before;
  if (mode == "wrap") {
    positions = positions % extent;
  } else if (mode == "reflect" && extent > 1) {
    const int64_t last = extent - 1;
    positions = last - abs((positions % (2 * last)) - last);
  } else {
    positions = minimum(maximum(positions, 0), extent - 1);
  }
  return take(x, positions, axis, IndexMode::Clamp);
}

/// `x` without the elements that negative `pads` cut off.
Value crop(const Value& x, const Axes& axes, const std::vector<int64_t>& pads) {
  std::vector<Slice> kept(x.rank());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const int64_t before = std::min<int64_t>(pads[index], 0);
    const int64_t after = std::min<int64_t>(pads[index + axes.size()], 0);
    const int64_t extent = x.extent(axes[index]);
    if (before < -extent || after < -extent - before) {
      fail<ShapeError>("pads {} cut off more elements than there are", to_string(pads));
    }
    kept[axes[index]] = {-before, extent + after};
  }
  return slice(x, kept);
}

/// A cut may reach into constant padding on the far side. The other modes copy only what is kept.
Results pad_axes(const Call& call) {
  Value x = call.input(0);
  const Axes axes =
      resolve_axes(call.optional_list("axes", 3).value_or(axes_between(0, x.rank())), x.rank());
  const std::vector<int64_t> pads = call.list("pads", 1);
  require_length("pads", pads.size(), 2 * axes.size());

  // `element_count` refuses a width so large that the new extent could overflow.
  const auto added = [](int64_t width) { return element_count({std::max<int64_t>(width, 0)}); };
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    widths[axes[index]] = {added(pads[index]), added(pads[index + axes.size()])};
  }

  const std::string mode = call.text("mode", "constant");
  if (mode == "constant") {
    const Value fill = call.input(2) ? reshape(call.input(2), {})
                                     : full(call.graph(), {}, call.real("value", 0), x.dtype());
    return crop(pad(x, widths, fill), axes, pads);
  }
  if (mode != "edge" && mode != "reflect" && mode != "wrap") {
    fail<FormatError>("expected mode constant, edge, reflect or wrap, got '{}'", mode);
  }
  x = crop(x, axes, pads);
  for (const int64_t axis : axes) {
    x = pad_from_within(x, axis, widths[axis].first, widths[axis].second, mode);
  }
  return x;
}

Results triangle(const Call& call) {
  const Value x = call.input(0);
  const Value rows = expand_dims(arange(call.graph(), x.extent(-2)), 1);
  const Value diagonals = arange(call.graph(), x.extent(-1)) - rows;
  const Operand last = call.input(1) ? Operand(reshape(call.input(1), {})) : Operand(0);
  return where(call.flag("upper", true) ? diagonals >= last : diagonals <= last, x, zeros_like(x));
}

Results depth_to_space(const Call& call) {
  const Value x = call.input(0);
  require_rank(x, 4, 4);
  const int64_t block = bounded("blocksize", call.integer("blocksize"));
  const Shape& from = x.shape();
  const int64_t depth = from[1] / (block * block);
  const Value moved =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? permute_dims(reshape(x, {from[0], block, block, depth, from[2], from[3]}),
                         {0, 3, 4, 1, 5, 2})
          : permute_dims(reshape(x, {from[0], depth, block, block, from[2], from[3]}),
                         {0, 1, 4, 2, 5, 3});
  return reshape(moved, {from[0], depth, from[2] * block, from[3] * block});
}

Results space_to_depth(const Call& call) {
  const Value x = call.input(0);
  require_rank(x, 4, 4);
  const int64_t block = bounded("blocksize", call.integer("blocksize"));
  const Shape& from = x.shape();
  const Value blocks =
      reshape(x, {from[0], from[1], from[2] / block, block, from[3] / block, block});
  const Axes order = call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4}
                                                                  : Axes{0, 1, 3, 5, 2, 4};
  return reshape(permute_dims(blocks, order),
                 {from[0], from[1] * block * block, from[2] / block, from[3] / block});
}

Results center_crop_pad(const Call& call) {
  Value x = call.input(0);
  const Axes axes = resolve_axes(call.integers("axes", axes_between(0, x.rank())), x.rank());
  const Shape extents = call.list("shape", 1);
  require_length("shape", extents.size(), axes.size());
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const int64_t excess = x.extent(axes[index]) - bounded("shape", extents[index], 0);
    if (excess >= 0) {
      x = window_along(x, axes[index], excess / 2, extents[index]);
    } else {
      widths[axes[index]] = {-excess / 2, divide_up(-excess, 2)};
    }
  }
  return pad(x, widths, false);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Reshape", 5, reshape_to, {2, 2}},
    {"Reshape", 14, reshape_to, {2, 2, "allowzero"}},
    {"Flatten", 1, flatten, {1, 1, "axis"}},
    {"Squeeze", 1, remove_axes, {1, 1, "axes"}},
    {"Squeeze", 13, remove_axes, {1, 2}},
    {"Unsqueeze", 1, insert_axes, {1, 1, "axes"}},
    {"Unsqueeze", 13, insert_axes, {2, 2}},
    {"Transpose", 1, transpose, {1, 1, "perm"}},
    {"Expand", 8, expand, {2, 2}},
    {"Tile", 6, tile, {2, 2}},
    {"Concat", 4, concatenate, {1, kAnyNumber, "axis"}},
    {"Split", 2, split, {1, 1, "axis split", kAnyNumber}},
    {"Split", 13, split, {1, 2, "axis", kAnyNumber}},
    {"Split", 18, split, {1, 2, "axis num_outputs", kAnyNumber}},
    {"Slice", 1, slice_axes, {1, 1, "starts ends axes"}},
    {"Slice", 10, slice_axes, {3, 5}},
    {"Pad", 2, pad_axes, {1, 1, "mode pads value"}},
    {"Pad", 11, pad_axes, {2, 3, "mode"}},
    {"Pad", 18, pad_axes, {2, 4, "mode"}},
    {"Trilu", 14, triangle, {1, 2, "upper"}},
    {"DepthToSpace", 1, depth_to_space, {1, 1, "blocksize mode"}},
    {"SpaceToDepth", 1, space_to_depth, {1, 1, "blocksize mode"}},
    {"CenterCropPad", 18, center_crop_pad, {2, 2, "axes"}},
});

}  // namespace

std::span<const Operator> layout_operators() { return kOperators; }

}  // namespace adjoin::onnx
