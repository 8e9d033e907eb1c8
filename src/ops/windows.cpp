// Sliding windows: the view that convolution and pooling are made of.
#include "ops/windows.hpp"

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

/// The transpose of a longer window is a scatter, so that the graph does not grow with it.
constexpr int64_t kMostSlices = 8;

std::vector<TensorType> infer_windows(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  const auto [axis, length, stride, dilation] = Windows::of(attributes);
  require_axis(op, operands[0], axis);
  const int64_t extent = operands[0].shape[axis];
  if (length < 1 || stride < 1 || dilation < 1 || extent < 1 ||
      length - 1 > (extent - 1) / dilation) {
    fail<ShapeError>("windows: expected a window within {}, got {}", to_string(operands[0]),
                     to_string(attributes));
  }
  const int64_t count = ((extent - 1 - ((length - 1) * dilation)) / stride) + 1;
  return {{replace_axes(operands[0].shape, axis, 1, {length, count}), operands[0].dtype}};
}

void evaluate_windows(const ir::OpDef& /*op*/, std::span<const Array> operands,
                      const ir::Attributes& attributes, std::span<Array> results) {
  if (results[0].size() == 0) return;
  const auto [axis, length, stride, dilation] = Windows::of(attributes);
  const std::vector<int64_t> strides = dense_byte_strides(operands[0].type());
  copy_elements(results[0].type(), operands[0].data(),
                replace_axes(strides, axis, 1, {strides[axis] * dilation, strides[axis] * stride}),
                results[0].data(), dense_byte_strides(results[0].type()));
}

/// Adds each element into the place that it was read from.
std::vector<Value> windows_transpose(const ir::Call& call, Types types, Values cotangents) {
  const auto [axis, length, stride, dilation] = Windows::of(call.attributes);
  const Value& cotangent = cotangents[0];
  const Graph graph = cotangent.graph();
  const int64_t count = cotangent.extent(axis + 1);
  if (length > kMostSlices) {
    const Value places =
        expand_dims(arange(graph, length) * dilation, 1) + (arange(graph, count) * stride);
    const Value zeros = full(graph, types[0].shape, 0, cotangent.dtype());
    return {ir::apply(kScatterAdd, {zeros, places, cotangent}, {{"axis", axis}})};
  }
  Shape low(types[0].shape.size());
  Shape high = low;
  Shape interior = low;
  interior[axis] = stride - 1;
  Value total;
  for (int64_t place = 0; place < length; ++place) {
    low[axis] = place * dilation;
    high[axis] = types[0].shape[axis] - low[axis] - ((count - 1) * stride) - 1;
    const Value part = squeeze(slice_along(cotangent, axis, {place, place + 1}), {axis});
    total = add_tangents(total, ir::apply(kPad, {part, full(graph, {}, 0, part.dtype())},
                                          {{"low", low}, {"high", high}, {"interior", interior}}));
  }
  return {total};
}

}  // namespace

constexpr ir::OpDef kWindows{.name = "windows",
                             .family = ir::Family::View,
                             .infer = infer_windows,
                             .evaluate = evaluate_windows,
                             .jvp = linear_jvp,
                             .transpose = windows_transpose,
                             .batch = batch_along_axis};

OpList window_primitives() { return {&kWindows}; }

Windows Windows::of(const ir::Attributes& attributes) {
  return {attributes.integer("axis"), attributes.integer("length"), attributes.integer("stride"),
          attributes.integer("dilation")};
}

Value Windows::over(const Value& x) const {
  return ir::apply(
      kWindows, {x},
      {{"axis", axis}, {"length", length}, {"stride", stride}, {"dilation", dilation}});
}

}  // namespace adjoin::ops
