// Attention: one composite for masks, biases, causal attention and windows.
#include <algorithm>
#include <cmath>
#include <limits>

#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "nn/composites.hpp"
#include "nn/definitions.hpp"
#include "ops/batching.hpp"

namespace adjoin::nn {
namespace {

using std::int64_t;

/// [batch, heads, queries, keys]. Throws ShapeError if the three shapes do not fit each other.
Shape score_shape(const Shape& q, const Shape& k, const Shape& v) {
  const bool fit = q.size() == 4 && k.size() == 4 && v.size() == 4 &&
                   k == Shape{q[0], q[1], k[2], q[3]} && v == Shape{q[0], q[1], k[2], v[3]};
  if (!fit) {
    fail<ShapeError>(
        "attention: expected q [batch, heads, queries, width], k [batch, heads, keys, width] and "
        "v [batch, heads, keys, value width], got {}, {} and {}",
        to_string(q), to_string(k), to_string(v));
  }
  return {q[0], q[1], q[2], k[2]};
}

std::vector<TensorType> infer_attention(const ir::OpDef& op, std::span<const TensorType> operands,
                                        const ir::Attributes& attributes) {
  const bool has_bias = attributes.integer("has_bias") != 0;
  const bool has_mask = attributes.integer("has_mask") != 0;
  ensure(operands.size() == 3U + has_bias + has_mask, "attention has the operands it declares");
  TensorType result = infer_same_real(op, operands.first(1), attributes)[0];
  const Shape scores = score_shape(operands[0].shape, operands[1].shape, operands[2].shape);
  ensure(operands[1].dtype == result.dtype && operands[2].dtype == result.dtype,
         "attention's operands have one dtype");
  ensure(!has_bias || operands[3] == TensorType{scores, result.dtype},
         "attention's bias has the type of its scores");
  ensure(!has_mask || operands.back() == TensorType{scores, DType::Bool},
         "attention's mask has the shape of its scores");
  result.shape[3] = operands[2].shape[3];
  return {result};
}

/// Which keys each query attends to, or no value if all attend to all.
Value attended_keys(const ir::Call& call) {
  const Graph graph = call.operands[0].graph();
  const int64_t queries = call.operands[0].extent(2);
  const int64_t keys = call.operands[1].extent(2);
  const int64_t before = call.attributes.integer("before");
  const int64_t after = call.attributes.integer("after");

  Value attended = call.attributes.integer("has_mask") != 0 ? call.operands.back() : Value();
  if (before == queries && after == keys) return attended;
  const auto require = [&](const Value& condition) {
    attended = attended ? logical_and(attended, condition) : condition;
  };
  // Positions as narrow as the scores fill whole vectors.
  const DType dtype =
      std::max(queries, keys) <= std::numeric_limits<std::int32_t>::max() ? DType::I32 : DType::I64;
  const Value lead = arange(graph, keys, dtype) - expand_dims(arange(graph, queries, dtype), 1);
  if (before < queries) require(lead >= -before);
  if (after < keys) require(lead <= after);
  return attended;
}

std::vector<Value> decompose_attention(const ir::Call& call) {
  const Value& q = call.operands[0];
  const Value& k = call.operands[1];
  const Value& v = call.operands[2];
  Value scores = matmul(q, matrix_transpose(k)) * call.attributes.real("scale");
  if (call.attributes.integer("has_bias") != 0) scores = scores + call.operands[3];
  if (scores.size() == 0) return {matmul(scores, v)};
  if (const Value attended = attended_keys(call)) {
    scores = where(attended, scores, -std::numeric_limits<double>::infinity());
  }
  return {matmul(ir::apply(kMaskedSoftmax, {scores}, {{"axis", int64_t{3}}}), v)};
}

}  // namespace

constinit const ir::OpDef kAttention = {.name = "attention",
                                        .family = ir::Family::Composite,
                                        .infer = infer_attention,
                                        .decompose = decompose_attention,
                                        .precision_class = ir::PrecisionClass::Product,
                                        .batch = ops::batch_into_first_axis};

Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options) {
  constexpr std::string_view kName = "attention";
  const DType dtype =
      promote(result_dtype(kName, q), promote(result_dtype(kName, k), result_dtype(kName, v)));
  const Shape scores = score_shape(q.shape(), k.shape(), v.shape());
  if (options.window && *options.window < 0) {
    fail<ArgumentError>("attention: window must not be negative, got {}", *options.window);
  }
  const double scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(q.extent(3), 1)));
  if (!std::isfinite(scale)) fail<ArgumentError>("attention: scale must be finite, got {}", scale);

  std::vector<Value> operands = {widened(q, dtype), widened(k, dtype), widened(v, dtype)};
  if (options.bias) {
    if (options.bias.dtype() == DType::Bool) {
      fail<DTypeError>("attention: bias must hold numbers, got bool; pass booleans as mask");
    }
    operands.push_back(fitted(kName, "bias", widened(options.bias, dtype), scores));
  }
  if (options.mask) {
    if (options.mask.dtype() != DType::Bool) {
      fail<DTypeError>("attention: mask must be bool, got {}; pass an additive mask as bias",
                       to_string(options.mask.dtype()));
    }
    operands.push_back(fitted(kName, "mask", options.mask, scores));
  }

  const int64_t reach = options.window.value_or(std::numeric_limits<int64_t>::max());
  const ir::Attributes attributes = {{"scale", scale},
                                     {"before", std::min(reach, scores[2])},
                                     {"after", options.causal ? 0 : std::min(reach, scores[3])},
                                     {"has_bias", int64_t{options.bias ? 1 : 0}},
                                     {"has_mask", int64_t{options.mask ? 1 : 0}}};
  return astype(ir::apply(kAttention, operands, attributes), dtype);
}

}  // namespace adjoin::nn
