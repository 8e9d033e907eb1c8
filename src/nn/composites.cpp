#include "nn/composites.hpp"

#include <algorithm>
#include <array>

#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "nn/definitions.hpp"
#include "nn/selective_scan.hpp"
#include "ops/families.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"

namespace adjoin::nn {

std::span<const ir::OpDef* const> composites() {
  static constexpr std::array kTable = {
      &kRelu,      &kGelu,    &kGeluTanh,   &kSigmoid,          &kSilu,
      &kSoftplus,  &kSoftmax, &kLogSoftmax, &kLogSumExp,        &kMaskedSoftmax,
      &kLayerNorm, &kRmsNorm, &kAttention,  &kAttentionTangent, &kAttentionGradient};
  static const ops::OpList all = [] {
    ops::OpList list = ops::formula_composites();
    list.insert(list.end(), kTable.begin(), kTable.end());
    list.insert(list.end(), {&kSelectiveScan, &kSelectiveScanTangent, &kSelectiveScanGradient,
                             &kGatedDeltaRule});
    return list;
  }();
  return all;
}

std::vector<TensorType> infer_same_real(const ir::OpDef& op, std::span<const TensorType> operands,
                                        const ir::Attributes& /*attributes*/) {
  ensure(operands.size() == 1, "a unary composite has one operand");
  const TensorType& type = operands[0];
  if (type.dtype != DType::F32 && type.dtype != DType::F64) {
    fail<DTypeError>("{}: expected f32 or f64, got {}", op.name, to_string(type));
  }
  return {type};
}

Axes append_tangents(std::vector<Value>& operands, std::span<const Value> tangents) {
  Axes varying;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i]) continue;
    varying.push_back(static_cast<std::int64_t>(i));
    operands.push_back(tangents[i]);
  }
  return varying;
}

std::span<const TensorType> primal_types(std::span<const TensorType> operands, std::size_t count,
                                         const ir::Attributes& attributes) {
  const Axes& varying = attributes.integers("varying");
  ensure(operands.size() == count + varying.size(), "a composite has the tangents it declares");
  for (std::size_t i = 0; i < varying.size(); ++i) {
    ensure(operands[count + i] == operands[varying[i]], "a tangent has the type of its value");
  }
  return operands.first(count);
}

DType result_dtype(std::string_view name, const Value& x) {
  if (!x) fail<GraphError>("{}: expected a value of a graph, got an empty Value", name);
  return ops::real_dtype(x.dtype());
}

Value widened(const Value& x, DType dtype) { return astype(x, ops::working_dtype(dtype)); }

Value fitted(std::string_view name, std::string_view argument, const Value& x, const Shape& shape) {
  const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
  if (x.shape().size() > shape.size() ||
      !std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(), fits)) {
    ops::reject<ShapeError>(x, "{}: {} must broadcast to {}, got {}", name, argument,
                            to_string(shape), to_string(x.shape()));
  }
  return broadcast_to(x, shape);
}

}  // namespace adjoin::nn
