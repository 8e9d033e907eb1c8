// Elementwise composites. Each has a slope of its own, because differentiating the formula would
// give infinity times zero far from the origin, or the wrong value at a kink.
#include <numbers>

#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "nn/definitions.hpp"
#include "ops/batching.hpp"
#include "ops/tangents.hpp"

namespace adjoin::nn {
namespace {

using Values = std::vector<Value>;

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
/// The normal density at 0.
constexpr double kPeakDensity = std::numbers::inv_sqrtpi * kSqrtHalf;
/// The tanh form of GELU is x * sigmoid(kLinear * x + kCubic * x³).
constexpr double kLinear = 4 * kPeakDensity;
constexpr double kCubic = 0.044715 * kLinear;

Value normal_probability(const Value& x) { return 0.5 * erf(x * kSqrtHalf) + 0.5; }
Value gelu_logit(const Value& x) { return x * (kCubic * square(x) + kLinear); }

Value relu_value(const Value& x) { return maximum(x, zeros_like(x)); }
Value gelu_value(const Value& x) { return x * normal_probability(x); }
Value gelu_tanh_value(const Value& x) { return x / (1 + exp(-gelu_logit(x))); }
Value sigmoid_value(const Value& x) { return 1 / (1 + exp(-x)); }
Value silu_value(const Value& x) { return x / (1 + exp(-x)); }
Value softplus_value(const Value& x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

Value sigmoid_slope(const Value& x) {
  const Value y = sigmoid(x);
  return y * (1 - y);
}

Value gelu_slope(const Value& x) {
  return normal_probability(x) + ops::scale(x, kPeakDensity * exp(-0.5 * square(x)));
}

Value gelu_tanh_slope(const Value& x) {
  const Value logit = gelu_logit(x);
  const Value logit_slope = 3 * kCubic * square(x) + kLinear;
  return sigmoid(logit) + ops::scale(x * logit_slope, sigmoid_slope(logit));
}

Value silu_slope(const Value& x) { return sigmoid(x) + ops::scale(x, sigmoid_slope(x)); }

template <Value (*formula)(const Value&)>
Values decompose_by(const ir::Call& call) {
  return {formula(call.operands[0])};
}

template <Value (*formula)(const Value&), Value (*slope)(const Value&)>
constexpr ir::OpDef activation(std::string_view name) {
  return {.name = name,
          .family = ir::Family::Composite,
          .infer = infer_same_real,
          .jvp =
              [](const ir::Call& call, std::span<const Value>, std::span<const Value> tangents) {
                return Values{ops::scale(tangents[0], slope(call.operands[0]))};
              },
          .decompose = decompose_by<formula>,
          .batch = ops::batch_leading_axes};
}

std::vector<TensorType> infer_relu(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                   const ir::Attributes& /*attributes*/) {
  ensure(operands.size() == 1, "relu has one operand");
  return {operands[0]};
}

Values relu_jvp(const ir::Call& call, std::span<const Value> results,
                std::span<const Value> tangents) {
  // Testing the result lets a product's epilogue store it alone.
  return {where(results[0] > 0, tangents[0], zeros_like(call.operands[0]))};
}

Value activate(const ir::OpDef& op, const Value& x) {
  const DType dtype = result_dtype(op.name, x);
  return astype(ir::apply(op, {widened(x, dtype)}), dtype);
}

}  // namespace

constinit const ir::OpDef kRelu = {.name = "relu",
                                   .family = ir::Family::Composite,
                                   .infer = infer_relu,
                                   .jvp = relu_jvp,
                                   .decompose = decompose_by<relu_value>,
                                   .batch = ops::batch_leading_axes};
constinit const ir::OpDef kGelu = activation<gelu_value, gelu_slope>("gelu");
constinit const ir::OpDef kGeluTanh = activation<gelu_tanh_value, gelu_tanh_slope>("gelu_tanh");
constinit const ir::OpDef kSigmoid = activation<sigmoid_value, sigmoid_slope>("sigmoid");
constinit const ir::OpDef kSilu = activation<silu_value, silu_slope>("silu");
constinit const ir::OpDef kSoftplus = activation<softplus_value, sigmoid>("softplus");

Value relu(const Value& x) { return ir::apply(kRelu, {x}); }
Value gelu(const Value& x, bool approximate) {
  return activate(approximate ? kGeluTanh : kGelu, x);
}
Value sigmoid(const Value& x) { return activate(kSigmoid, x); }
Value silu(const Value& x) { return activate(kSilu, x); }
Value softplus(const Value& x) { return activate(kSoftplus, x); }

}  // namespace adjoin::nn
