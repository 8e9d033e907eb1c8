// Composites that normalise rows: the softmax family and the norms. Each element is multiplied by
// its row's reciprocal, which is far cheaper than a division.
#include <cmath>
#include <limits>

#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "nn/composites.hpp"
#include "nn/definitions.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"

namespace adjoin::nn {
namespace {

using Values = std::vector<Value>;
using ValueSpan = std::span<const Value>;

// The softmax family

ReduceOptions rows_of(const ir::Call& call) {
  return {.axes = Axes{call.attributes.integer("axis")}, .keepdims = true};
}

Values decompose_softmax(const ir::Call& call) {
  const Value& x = call.operands[0];
  const Value weights = exp(x - max(x, rows_of(call)));
  return {weights * reciprocal(sum(weights, rows_of(call)))};
}

Values decompose_masked_softmax(const ir::Call& call) {
  const Value& x = call.operands[0];
  const double lowest = x.dtype() == DType::F32 ? std::numeric_limits<float>::lowest()
                                                : std::numeric_limits<double>::lowest();
  // Both bounds bite only on a row of minus infinities: any other has a weight of exactly 1.
  const Value weights = exp(x - maximum(max(x, rows_of(call)), lowest));
  return {weights * reciprocal(maximum(sum(weights, rows_of(call)), 1))};
}

Values softmax_jvp(const ir::Call& call, ValueSpan results, ValueSpan tangents) {
  const Value& y = results[0];
  return {y * (tangents[0] - sum(y * tangents[0], rows_of(call)))};
}

Values decompose_log_softmax(const ir::Call& call) {
  const Value& x = call.operands[0];
  const Value shifted = x - max(x, rows_of(call));
  return {shifted - log(sum(exp(shifted), rows_of(call)))};
}

Values decompose_logsumexp(const ir::Call& call) {
  const Value& x = call.operands[0];
  const Value peak = max(x, rows_of(call));
  return {where(isinf(peak), peak, peak + log(sum(exp(x - peak), rows_of(call))))};
}

Values logsumexp_jvp(const ir::Call& call, ValueSpan /*results*/, ValueSpan tangents) {
  const Value weights = ir::apply(kSoftmax, {call.operands[0]}, call.attributes);
  return {sum(ops::scale(tangents[0], weights), rows_of(call))};
}

Values log_softmax_jvp(const ir::Call& call, ValueSpan results, ValueSpan tangents) {
  return {tangents[0] - logsumexp_jvp(call, results, tangents)[0]};
}

std::vector<TensorType> infer_logsumexp(const ir::OpDef& op, std::span<const TensorType> operands,
                                        const ir::Attributes& attributes) {
  std::vector<TensorType> types = infer_same_real(op, operands, attributes);
  types[0].shape.at(attributes.integer("axis")) = 1;
  return types;
}

Value apply_along(const ir::OpDef& op, const Value& x, std::int64_t axis) {
  const DType dtype = result_dtype(op.name, x);
  axis = ops::resolve_axis(op.name, x, axis, x.rank());
  if (x.extent(axis) == 0) return astype(x, dtype);
  return astype(ir::apply(op, {widened(x, dtype)}, {{"axis", axis}}), dtype);
}

// Norms

Value row_mean(const Value& x) { return mean(x, {.axes = Axes{-1}, .keepdims = true}); }

/// Taking the mean out before squaring keeps the variance accurate when the mean is large.
Value centered(const Value& x) { return x - row_mean(x); }

Value inverse_deviation(const Value& x, const ir::Call& call) {
  return rsqrt(row_mean(square(x)) + call.attributes.real("eps"));
}

Values decompose_layer_norm(const ir::Call& call) {
  const Value x = centered(call.operands[0]);
  return {x * inverse_deviation(x, call)};
}

Values layer_norm_jvp(const ir::Call& call, ValueSpan results, ValueSpan tangents) {
  const Value& y = results[0];
  const Value projected = centered(tangents[0]) - y * row_mean(y * tangents[0]);
  return {projected * inverse_deviation(centered(call.operands[0]), call)};
}

Values decompose_rms_norm(const ir::Call& call) {
  return {call.operands[0] * inverse_deviation(call.operands[0], call)};
}

Values rms_norm_jvp(const ir::Call& call, ValueSpan results, ValueSpan tangents) {
  const Value& y = results[0];
  const Value projected = tangents[0] - y * row_mean(y * tangents[0]);
  return {projected * inverse_deviation(call.operands[0], call)};
}

/// The scale and the bias stay ordinary operations, which fuse with the norm.
Value normalize(const ir::OpDef& op, const Value& x, const Value& scale, const Value& bias,
                double eps) {
  DType dtype = result_dtype(op.name, x);
  if (x.rank() == 0) fail<ShapeError>("{}: expected at least one axis, got a scalar", op.name);
  if (!std::isfinite(eps) || eps < 0) {
    fail<ArgumentError>("{}: eps must be finite and not negative, got {}", op.name, eps);
  }
  if (scale) dtype = promote(dtype, scale.dtype());
  if (bias) dtype = promote(dtype, bias.dtype());

  Value y = ir::apply(op, {widened(x, dtype)}, {{"eps", eps}});
  if (scale) y = y * fitted(op.name, "scale", widened(scale, dtype), x.shape());
  if (bias) y = y + fitted(op.name, "bias", widened(bias, dtype), x.shape());
  return astype(y, dtype);
}

constexpr ir::OpDef normalization(std::string_view name, decltype(ir::OpDef::decompose) decompose,
                                  decltype(ir::OpDef::jvp) jvp,
                                  decltype(ir::OpDef::batch) batch = ops::batch_along_axis,
                                  decltype(ir::OpDef::infer) infer = infer_same_real) {
  return {.name = name,
          .family = ir::Family::Composite,
          .infer = infer,
          .jvp = jvp,
          .decompose = decompose,
          .precision_class = ir::PrecisionClass::Normalization,
          .batch = batch};
}

}  // namespace

constinit const ir::OpDef kSoftmax = normalization("softmax", decompose_softmax, softmax_jvp);
constinit const ir::OpDef kMaskedSoftmax =
    normalization("masked_softmax", decompose_masked_softmax, softmax_jvp);
constinit const ir::OpDef kLogSoftmax =
    normalization("log_softmax", decompose_log_softmax, log_softmax_jvp);
constinit const ir::OpDef kLogSumExp = normalization(
    "logsumexp", decompose_logsumexp, logsumexp_jvp, ops::batch_along_axis, infer_logsumexp);
constinit const ir::OpDef kLayerNorm =
    normalization("layer_norm", decompose_layer_norm, layer_norm_jvp, ops::batch_leading_axes);
constinit const ir::OpDef kRmsNorm =
    normalization("rms_norm", decompose_rms_norm, rms_norm_jvp, ops::batch_leading_axes);

Value softmax(const Value& x, std::int64_t axis) { return apply_along(kSoftmax, x, axis); }

Value log_softmax(const Value& x, std::int64_t axis) { return apply_along(kLogSoftmax, x, axis); }

Value logsumexp(const Value& x, std::int64_t axis, bool keepdims) {
  Value y = apply_along(kLogSumExp, x, axis);
  if (x.extent(axis) == 0) y = log(sum(y, {.axes = Axes{axis}, .keepdims = true}));
  return keepdims ? y : squeeze(y, {axis});
}

Value layer_norm(const Value& x, const Value& scale, const Value& bias, double eps) {
  return normalize(kLayerNorm, x, scale, bias, eps);
}

Value rms_norm(const Value& x, const Value& scale, double eps) {
  return normalize(kRmsNorm, x, scale, {}, eps);
}

}  // namespace adjoin::nn
