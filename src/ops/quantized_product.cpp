#include "ops/quantized_product.hpp"

#include <cmath>

#include "adjoin/elementwise.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/quantize.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "ir/graph.hpp"
#include "ops/batching.hpp"
#include "ops/blocks.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::ops {
namespace {

using Types = std::span<const TensorType>;
using Values = std::span<const Value>;

std::vector<TensorType> infer_rounded(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& /*attributes*/) {
  const TensorType& type = operands[0];
  if (type.dtype != DType::F32) {
    fail<DTypeError>("{}: expected f32, f16 or bf16, got {}", op.name, to_string(type));
  }
  if (type.shape.empty() || type.shape.back() % kSpan != 0) {
    fail<ShapeError>("{}: the last extent must be a multiple of {}, got {}", op.name, kSpan,
                     to_string(type));
  }
  return {type};
}

std::vector<Value> decompose_rounded(const ir::Call& call) {
  const Value& x = call.operands[0];
  if (x.size() == 0) return {x};
  const Value spans = reshape(x, {x.size() / kSpan, kSpan});
  const Value step = call.operands.size() > 1
                         ? call.operands[1]
                         : expand_dims(max(abs(spans), {.axes = Axes{1}}), 1) / kLargestCode;
  const Value steps = round(spans / where(equal(step, 0), 1, step));
  return {reshape(clip(steps, -kLargestCode, kLargestCode) * step, x.shape())};
}

std::vector<Value> straight_through(const ir::Call& /*call*/, Values /*results*/, Values tangents) {
  return {tangents[0]};
}

/// A step is a constant, and so is shared.
ir::Batched batch_rounded(const ir::Call& call, const std::vector<bool>& /*is_batched*/,
                          int64_t /*size*/) {
  return all_batched(ir::apply_all(call.op, call.operands));
}

std::vector<TensorType> infer_product(const ir::OpDef& /*op*/, Types operands,
                                      const ir::Attributes& /*attributes*/) {
  return {{{operands[0].shape[0], operands[1].shape[0]}, DType::F32}};
}

std::vector<TensorType> infer_product_back(const ir::OpDef& /*op*/, Types operands,
                                           const ir::Attributes& attributes) {
  const DType format = attributes.dtype("format");
  const int64_t blocks = operands[1].shape[1] / size_bytes(format);
  return {{{operands[0].shape[0], blocks * block_size(format)}, DType::F32}};
}

std::vector<Value> decompose_quantized_dot(const ir::Call& call) {
  // The decoding is a composite of its own, since the compiler knows its nodes by that tag.
  const Graph graph = call.operands[0].graph();
  ir::Tags tags = ir::nested_tags(graph, {});
  tags.composite = nullptr;
  const ir::TagScope scope(graph, tags);
  const Value matrix = dequantize_bytes(call.operands[1], call.attributes.dtype("format"));
  const bool is_back = &call.op == &kQuantizedDotBack;
  return {ir::apply(kDot, {call.operands[0], is_back ? matrix : matrix_transpose(matrix)})};
}

std::vector<Value> decompose_int8_dot(const ir::Call& call) {
  std::vector<Value> rounded(call.operands.begin(), call.operands.end());
  rounded.erase(rounded.begin() + 1);
  return {ir::apply(kQuantizedDot, {ir::apply(kRoundToInt8, rounded), call.operands[1]},
                    call.attributes)};
}

}  // namespace

constexpr ir::OpDef kRoundToInt8{.name = "round_to_int8",
                                 .family = ir::Family::Composite,
                                 .infer = infer_rounded,
                                 .jvp = straight_through,
                                 .decompose = decompose_rounded,
                                 .batch = batch_rounded};

constexpr ir::OpDef kQuantizedDot{.name = "quantized_dot",
                                  .family = ir::Family::Composite,
                                  .infer = infer_product,
                                  .decompose = decompose_quantized_dot,
                                  .precision_class = ir::PrecisionClass::Product};

constexpr ir::OpDef kQuantizedDotBack{.name = "quantized_dot_back",
                                      .family = ir::Family::Composite,
                                      .infer = infer_product_back,
                                      .decompose = decompose_quantized_dot,
                                      .precision_class = ir::PrecisionClass::Product};

constexpr ir::OpDef kInt8Dot{.name = "int8_dot",
                             .family = ir::Family::Composite,
                             .infer = infer_product,
                             .decompose = decompose_int8_dot,
                             .precision_class = ir::PrecisionClass::Product};

}  // namespace adjoin::ops

namespace adjoin {

Value round_to_int8(const Value& x) { return ir::apply(ops::kRoundToInt8, {ops::widen_half(x)}); }

Value round_to_int8(const Value& x, double step) {
  const auto single = static_cast<float>(step);
  if (!(single > 0) || std::isinf(single)) {
    ops::reject<ArgumentError>(x, "round_to_int8: expected a positive step that fits f32, got {}",
                               step);
  }
  return ir::apply(ops::kRoundToInt8, {ops::widen_half(x), full(x.graph(), {}, step)});
}

}  // namespace adjoin
