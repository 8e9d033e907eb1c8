// Padding and joining: each result element is one element of some operand.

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

/// Writes `part` into `whole`, starting `offset` bytes in.
void place(const Array& part, const Array& whole, int64_t offset,
           const std::vector<int64_t>& byte_strides) {
  if (part.size() == 0) return;
  copy_elements(part.type(), part.data(), dense_byte_strides(part.type()),
                static_cast<std::byte*>(whole.data()) + offset, byte_strides);
}

// pad

/// Nothing if a width is negative or the extent overflows.
std::optional<int64_t> padded_extent(int64_t extent, int64_t low, int64_t high, int64_t interior) {
  int64_t total = 0;
  if (low < 0 || high < 0 || interior < 0 ||
      __builtin_mul_overflow(extent == 0 ? 0 : extent - 1, interior, &total)) {
    return std::nullopt;
  }
  for (const int64_t term : {extent, low, high}) {
    if (__builtin_add_overflow(total, term, &total)) return std::nullopt;
  }
  return total;
}

std::vector<TensorType> infer_pad(const ir::OpDef& op, Types operands,
                                  const ir::Attributes& attributes) {
  require_operands(op, operands, 2);
  require_same_dtype(op, operands[0], operands[1]);
  if (!operands[1].shape.empty()) {
    fail<ShapeError>("pad: expected a scalar to fill with, got {}", to_string(operands[1]));
  }
  const std::vector<int64_t>& low = attributes.integers("low");
  const std::vector<int64_t>& high = attributes.integers("high");
  const std::vector<int64_t>& interior = attributes.integers("interior");
  TensorType result = operands[0];
  const std::size_t rank = result.shape.size();
  bool fits = low.size() == rank && high.size() == rank && interior.size() == rank;
  for (std::size_t axis = 0; fits && axis < rank; ++axis) {
    const auto extent = padded_extent(result.shape[axis], low[axis], high[axis], interior[axis]);
    fits = extent.has_value();
    result.shape[axis] = extent.value_or(0);
  }
  if (!fits) {
    fail<ShapeError>("pad: expected widths from 0 to 2^56 for each axis of {}, got {}",
                     to_string(operands[0]), to_string(attributes));
  }
  return {result};
}

void evaluate_pad(const ir::OpDef& /*op*/, std::span<const Array> operands,
                  const ir::Attributes& attributes, std::span<Array> results) {
  const Array& result = results[0];
  std::vector<int64_t> strides = dense_byte_strides(result.type());
  const std::vector<int64_t> in_place(strides.size(), 0);
  copy_elements(result.type(), operands[1].data(), in_place, result.data(), strides);
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    offset += attributes.integers("low")[axis] * strides[axis];
    strides[axis] *= attributes.integers("interior")[axis] + 1;
  }
  place(operands[0], result, offset, strides);
}

/// Where padding a tensor of this `shape` puts the fill.
Value filled_positions(const Graph& graph, const Shape& shape, const ir::Attributes& attributes) {
  return ir::apply(kPad,
                   {full(graph, shape, false, DType::Bool), full(graph, {}, true, DType::Bool)},
                   attributes);
}

std::vector<Value> pad_transpose(const ir::Call& call, Types types, Values cotangents) {
  const Value& cotangent = cotangents[0];
  std::vector<Value> results(2);
  if (!call.operands[0]) {
    std::vector<Slice> ranges;
    for (int64_t axis = 0; axis < cotangent.rank(); ++axis) {
      ranges.push_back({.start = call.attributes.integers("low")[axis],
                        .stop = cotangent.extent(axis) - call.attributes.integers("high")[axis],
                        .step = call.attributes.integers("interior")[axis] + 1});
    }
    results[0] = slice(cotangent, ranges);
  }
  if (!call.operands[1]) {
    const Value is_filled = filled_positions(cotangent.graph(), types[0].shape, call.attributes);
    results[1] = sum(where(is_filled, cotangent, 0));
  }
  return results;
}

ir::Batched pad_batch(const ir::Call& call, const std::vector<bool>& is_batched, int64_t size) {
  const Value x = batched_operands(call, is_batched, size)[0];
  const Value& fill = call.operands[1];
  const ir::Attributes widths = {{"low", prepend(0, call.attributes.integers("low"))},
                                 {"high", prepend(0, call.attributes.integers("high"))},
                                 {"interior", prepend(0, call.attributes.integers("interior"))}};
  if (!is_batched[1]) return all_batched({ir::apply(kPad, {x, fill}, widths)});
  return all_batched({where(filled_positions(x.graph(), x.shape(), widths),
                            reshape(fill, prepend(size, Shape(x.rank() - 1, 1))),
                            ir::apply(kPad, {x, full(x.graph(), {}, 0, x.dtype())}, widths))});
}

// concat

std::vector<TensorType> infer_concat(const ir::OpDef& op, Types operands,
                                     const ir::Attributes& attributes) {
  if (operands.empty()) fail<ShapeError>("concat: expected at least one operand, got none");
  const int64_t axis = attributes.integer("axis");
  require_axis(op, operands[0], axis);
  TensorType result = operands[0];
  for (const TensorType& operand : operands.subspan(1)) {
    require_same_dtype(op, operands[0], operand);
    Shape expected = result.shape;
    if (operand.shape.size() == expected.size()) expected[axis] = operand.shape[axis];
    if (operand.shape != expected) {
      fail<ShapeError>("concat: shapes may differ only along axis {}, got {} and {}", axis,
                       to_string(operands[0]), to_string(operand));
    }
    result.shape[axis] += operand.shape[axis];
    element_count(result.shape);  // Refuses a sum past the limit before it can overflow.
  }
  return {result};
}

void evaluate_concat(const ir::OpDef& /*op*/, std::span<const Array> operands,
                     const ir::Attributes& attributes, std::span<Array> results) {
  const int64_t axis = attributes.integer("axis");
  const std::vector<int64_t> strides = dense_byte_strides(results[0].type());
  int64_t start = 0;
  for (const Array& operand : operands) {
    place(operand, results[0], start * strides[axis], strides);
    start += operand.shape()[axis];
  }
}

std::vector<Value> concat_transpose(const ir::Call& call, Types types, Values cotangents) {
  const int64_t axis = call.attributes.integer("axis");
  std::vector<Slice> ranges(axis + 1);
  std::vector<Value> parts(types.size());
  int64_t start = 0;
  for (std::size_t i = 0; i < types.size(); ++i) {
    ranges[axis] = {start, start + types[i].shape[axis]};
    if (!call.operands[i]) parts[i] = slice(cotangents[0], ranges);
    start += types[i].shape[axis];
  }
  return parts;
}

}  // namespace

constexpr ir::OpDef kPad{.name = "pad",
                         .family = ir::Family::Assembly,
                         .infer = infer_pad,
                         .evaluate = evaluate_pad,
                         .jvp = linear_jvp,
                         .transpose = pad_transpose,
                         .batch = pad_batch};

constexpr ir::OpDef kConcat{.name = "concat",
                            .family = ir::Family::Assembly,
                            .infer = infer_concat,
                            .evaluate = evaluate_concat,
                            .jvp = linear_jvp,
                            .transpose = concat_transpose,
                            .batch = batch_along_axis};

OpList assembly_primitives() { return {&kPad, &kConcat}; }

}  // namespace adjoin::ops

namespace adjoin {

using std::int64_t;

Value pad(const Value& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
          const Operand& value) {
  std::vector<int64_t> low;
  std::vector<int64_t> high;
  for (const auto& [before, after] : widths) {
    low.push_back(before);
    high.push_back(after);
  }
  return ir::apply(ops::kPad, {x, ops::to_value("pad", value, x.dtype(), x)},
                   {{"low", low}, {"high", high}, {"interior", std::vector<int64_t>(low.size())}});
}

Value concat(const std::vector<Value>& values, int64_t axis) {
  if (values.empty()) fail<ArgumentError>("concat: expected at least one value, got none");
  axis = ops::resolve_axis("concat", values[0], axis, values[0].rank());
  if (values.size() == 1) return values[0];
  return ir::apply(ops::kConcat, ops::promote_all(values), {{"axis", axis}});
}

Value stack(const std::vector<Value>& values, int64_t axis) {
  if (values.empty()) fail<ArgumentError>("stack: expected at least one value, got none");
  axis = ops::resolve_axis("stack", values[0], axis, values[0].rank() + 1);
  std::vector<Value> layers;
  for (const Value& value : values) {
    if (value.shape() != values[0].shape()) {
      ops::reject<ShapeError>(value, "stack: expected values of one shape, got {} and {}",
                              to_string(values[0].type()), to_string(value.type()));
    }
    layers.push_back(expand_dims(value, axis));
  }
  return concat(layers, axis);
}

}  // namespace adjoin
