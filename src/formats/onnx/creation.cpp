// ONNX's operators that make a tensor from attributes, from shapes or from a few known numbers.
#include <algorithm>
#include <array>
#include <cmath>

#include "adjoin/arrays.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

Tensor constant_value(const Call& call) {
  if (call.has("value_int")) return {Array::full({}, call.integer("value_int"), DType::I64)};
  if (call.has("value_float")) return {Array::full({}, call.real("value_float"), DType::F32)};
  if (call.has("value_ints")) return {vector_of(call.integers("value_ints", {}))};
  if (call.has("value_floats")) return {vector_of(call.reals("value_floats"))};
  return call.tensor(call.has("sparse_value") ? "sparse_value" : "value");
}

Results constant(const Call& call) {
  const auto [array, narrow] = constant_value(call);
  return {call.graph().constant(array), narrow};
}

Results constant_of_shape(const Call& call) {
  const auto [fill, narrow] = call.has("value") ? call.tensor("value") : Tensor{Array::full({}, 0)};
  return {broadcast_to(fold(reshape(call.graph().constant(fill), {})), call.list("input", 0)),
          narrow};
}

Results shape_of(const Call& call) {
  const Value x = call.input(0);
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = call.integer(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = bound("start", 0);
  const int64_t end = std::max(start, bound("end", x.rank()));
  return call.graph().constant(
      vector_of(Shape(x.shape().begin() + start, x.shape().begin() + end)));
}

Results size_of(const Call& call) {
  return call.graph().constant(Array::full({}, call.input(0).size(), DType::I64));
}

/// How many steps of `delta` from `start` stay short of `limit`. Counts too large for any tensor
/// come out as one that is still too large.
int64_t range_length(const Call& call, const Value& start, const Value& limit, const Value& delta) {
  constexpr int64_t kTooLong = int64_t{1} << 62;
  if (call.known_scalar<bool>(equal(delta, 0))) throw ShapeError("expected a delta other than 0");
  if (is_float(start.dtype())) {
    const Value steps = astype(limit - start, DType::F64) / astype(delta, DType::F64);
    return call.known_scalar<int64_t>(minimum(maximum(ceil(steps), 0), kTooLong));
  }
  const auto read = [&](const Value& x) { return call.known_scalar<int64_t>(x); };
  const int64_t step = read(delta);
  const int64_t low = read(step > 0 ? start : limit);
  const int64_t high = read(step > 0 ? limit : start);
  if (low >= high) return 0;
  // Unsigned, since the distance and the step's size may each pass the largest i64.
  const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t stride = step > 0 ? step : -static_cast<uint64_t>(step);
  return static_cast<int64_t>(std::min<uint64_t>(((distance - 1) / stride) + 1, kTooLong));
}

Results range(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  const auto scalar = [&](int position) { return widen_half(reshape(values[position], {})); };
  const Value start = scalar(0);
  const Value delta = scalar(2);
  const Value steps = arange(call.graph(), range_length(call, start, scalar(1), delta));
  return astype(start + (astype(steps, start.dtype()) * delta), values[0].dtype());
}

Results eye_like(const Call& call) {
  const Value x = call.input(0);
  require_rank(x, 2, 2);
  return eye(call.graph(), x.extent(0), x.extent(1), call.integer("k", 0),
             call.has("dtype") ? dtype_from_code(call.integer("dtype")) : x.dtype());
}

/// Before opset 11, a negative index selects nothing.
Results one_hot(const Call& call) {
  const int64_t depth = bounded("depth", call.known_scalar<int64_t>(call.input(1)));
  const Value values = call.input(2);
  require_shape(values, {2});
  Value indices = astype(call.input(0), DType::I64);
  if (call.opset() >= 11) indices = where(indices < 0, indices + depth, indices);
  const int64_t rank = indices.rank() + 1;
  const int64_t axis = resolve_axis(call.integer("axis", -1), rank);
  return where(equal(expand_dims(indices, axis), positions(call.graph(), depth, axis, rank)),
               values[1], values[0]);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Constant",
     1,
     constant,
     {0, 0, "value sparse_value value_int value_ints value_float value_floats"}},
    {"ConstantOfShape", 9, constant_of_shape, {1, 1, "value"}},
    {"Shape", 1, shape_of},
    {"Shape", 15, shape_of, {1, 1, "start end"}},
    {"Size", 1, size_of},
    {"Range", 11, range, {3, 3, "stash_type"}},
    {"EyeLike", 9, eye_like, {1, 1, "dtype k"}},
    {"OneHot", 9, one_hot, {3, 3, "axis"}},
});

}  // namespace

std::span<const Operator> creation_operators() { return kOperators; }

}  // namespace adjoin::onnx
