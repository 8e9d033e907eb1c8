// Attention: one composite for masks, biases, causal attention and windows. Its tangent is a
// composite too, whose transpose is a third: a back end that claims that one stores no scores.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "nn/composites.hpp"
#include "nn/definitions.hpp"
#include "ops/batching.hpp"
#include "ops/complex.hpp"
#include "ops/tangents.hpp"

namespace adjoin::nn {
namespace {

using std::int64_t;
using Values = std::vector<Value>;
using ValueSpan = std::span<const Value>;
using Types = std::span<const TensorType>;

constexpr int64_t kBias = 3;

/// How many of a call's operands are those of kAttention, which come first.
std::size_t primal_count(const ir::Attributes& attributes) {
  return 3 + attributes.integer("has_bias") + attributes.integer("has_mask") +
         attributes.integer("has_offset");
}

/// [batch, heads, queries, keys]. Throws ShapeError if the three shapes do not fit each other.
Shape score_shape(const Shape& q, const Shape& k, const Shape& v) {
  const bool fit = q.size() == 4 && k.size() == 4 && v.size() == 4 &&
                   k == Shape{q[0], k[1], k[2], q[3]} && v == Shape{q[0], k[1], k[2], v[3]} &&
                   (k[1] == q[1] || (k[1] > 0 && q[1] % k[1] == 0));
  if (!fit) {
    fail<ShapeError>(
        "attention: expected q [batch, heads, queries, width], k [batch, groups, keys, width] and "
        "v [batch, groups, keys, value width], where groups divides heads, got {}, {} and {}",
        to_string(q), to_string(k), to_string(v));
  }
  return {q[0], q[1], q[2], k[2]};
}

std::vector<TensorType> infer_attention(const ir::OpDef& op, Types operands,
                                        const ir::Attributes& attributes) {
  const bool has_bias = attributes.integer("has_bias") != 0;
  const bool has_mask = attributes.integer("has_mask") != 0;
  ensure(operands.size() == primal_count(attributes), "attention has the operands it declares");
  TensorType result = infer_same_real(op, operands.first(1), attributes)[0];
  const Shape scores = score_shape(operands[0].shape, operands[1].shape, operands[2].shape);
  ensure(operands[1].dtype == result.dtype && operands[2].dtype == result.dtype,
         "attention's operands have one dtype");
  ensure(!has_bias || operands[kBias] == TensorType{scores, result.dtype},
         "attention's bias has the type of its scores");
  ensure(!has_mask || operands[kBias + (has_bias ? 1 : 0)] == TensorType{scores, DType::Bool},
         "attention's mask has the shape of its scores");
  ensure(attributes.integer("has_offset") == 0 ||
             operands.back() == TensorType{{scores[0], 1, 1, 1}, DType::I32},
         "attention has an offset for each of the batch");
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

  const bool has_mask = call.attributes.integer("has_mask") != 0;
  const bool has_offset = call.attributes.integer("has_offset") != 0;
  const int64_t positions = queries + (has_offset ? keys : 0);
  Value attended = has_mask ? call.operands[kBias + call.attributes.integer("has_bias")] : Value();
  if (before == positions && after == keys) return attended;
  const auto require = [&](const Value& condition) {
    attended = attended ? logical_and(attended, condition) : condition;
  };
  // Positions as narrow as the scores fill whole vectors.
  const DType dtype = std::max(positions, keys) <= std::numeric_limits<std::int32_t>::max()
                          ? DType::I32
                          : DType::I64;
  Value lead = arange(graph, keys, dtype) - expand_dims(arange(graph, queries, dtype), 1);
  if (has_offset) lead = lead - call.operands.back();
  if (before < positions) require(lead >= -before);
  if (after < keys) require(lead <= after);
  return attended;
}

/// `x` [batch, heads, queries, width] times `y` [batch, groups, width, columns]. The heads of a
/// group are stacked as rows, so `y` is not repeated.
Value grouped_product(const Value& x, const Value& y) {
  const int64_t rows = x.extent(1) / std::max<int64_t>(y.extent(1), 1) * x.extent(2);
  const Value stacked = reshape(x, {x.extent(0), y.extent(1), rows, x.extent(3)});
  return reshape(matmul(stacked, y), {x.extent(0), x.extent(1), x.extent(2), y.extent(3)});
}

Value scaled_products(const ir::Call& call, const Value& q, const Value& k) {
  return grouped_product(q, matrix_transpose(k)) * call.attributes.real("scale");
}

Value masked(const ir::Call& call, const Value& scores, double fill) {
  const Value attended = attended_keys(call);
  return attended ? where(attended, scores, fill) : scores;
}

/// [batch, heads, queries, keys]
Value weights_of(const ir::Call& call) {
  Value scores = scaled_products(call, call.operands[0], call.operands[1]);
  if (call.attributes.integer("has_bias") != 0) scores = scores + call.operands[kBias];
  if (scores.size() == 0) return scores;
  return ir::apply(kMaskedSoftmax, {masked(call, scores, -std::numeric_limits<double>::infinity())},
                   {{"axis", int64_t{3}}});
}

/// The softmax's Jacobian, which is symmetric, applied to a tangent or a cotangent.
Value through_softmax(const ir::Call& call, const Value& change) {
  const Value weights = weights_of(call);
  const Value kept = masked(call, change, 0);
  return weights * (kept - sum(weights * kept, {.axes = Axes{3}, .keepdims = true}));
}

Values decompose_attention(const ir::Call& call) {
  return {grouped_product(weights_of(call), call.operands[2])};
}

/// The attributes that `call` shares with kAttention.
ir::Attributes attributes_of(const ir::Call& call) {
  const auto copied = [&](std::string_view name) {
    return ir::Attributes::Entry(name, call.attributes.integer(name));
  };
  return {{"scale", call.attributes.real("scale")},
          copied("before"),
          copied("after"),
          copied("has_bias"),
          copied("has_mask"),
          copied("has_offset")};
}

// The tangent

Values attention_jvp(const ir::Call& call, ValueSpan /*results*/, ValueSpan tangents) {
  Values operands(call.operands.begin(), call.operands.end());
  ir::Attributes attributes = attributes_of(call);
  if (attributes.integer("has_offset") != 0) {
    // The offset becomes part of the mask, so that the gradient's kernels need not know of it.
    const Shape scores = score_shape(operands[0].shape(), operands[1].shape(), operands[2].shape());
    operands.resize(kBias + attributes.integer("has_bias"));
    operands.push_back(broadcast_to(attended_keys(call), scores));
    attributes = attributes.with("before", scores[2])
                     .with("after", scores[3])
                     .with("has_mask", int64_t{1})
                     .with("has_offset", int64_t{0});
  }
  const Axes varying = append_tangents(operands, tangents);
  return {ir::apply(kAttentionTangent, operands, attributes.with("varying", varying))};
}

std::vector<TensorType> infer_tangent(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  return infer_attention(op, primal_types(operands, primal_count(attributes), attributes),
                         attributes);
}

Values decompose_tangent(const ir::Call& call) {
  std::array<Value, kBias + 1> tangents;
  std::size_t next = primal_count(call.attributes);
  for (const int64_t i : call.attributes.integers("varying")) tangents[i] = call.operands[next++];
  const auto& [q, k, v, bias] = tangents;

  Value scores = bias;
  if (q) scores = ops::add_tangents(scores, scaled_products(call, q, call.operands[1]));
  if (k) scores = ops::add_tangents(scores, scaled_products(call, call.operands[0], k));
  return {ops::add_tangents(
      scores ? grouped_product(through_softmax(call, scores), call.operands[2]) : Value(),
      v ? grouped_product(weights_of(call), v) : Value())};
}

// The gradient

Value score_cotangent(const ir::Call& call, const Value& cotangent) {
  return through_softmax(call, grouped_product(cotangent, matrix_transpose(call.operands[2])));
}

int64_t elements_per_head(const TensorType& type) {
  return element_count({type.shape[2], type.shape[3]});
}

Values transpose_tangent(const ir::Call& call, Types types, ValueSpan cotangents) {
  const std::size_t count = primal_count(call.attributes);
  Values operands(call.operands.begin(), call.operands.begin() + count);
  operands.push_back(cotangents[0]);
  const Value packed = ir::apply(kAttentionGradient, operands, attributes_of(call));

  Values shares(count);
  for (const int64_t i : call.attributes.integers("varying")) {
    if (i == kBias) {
      shares.push_back(score_cotangent(call, cotangents[0]));
      continue;
    }
    int64_t start = 0;
    for (const TensorType& earlier : types.first(i)) start += elements_per_head(earlier);
    const Value share = slice(packed, {{}, {}, {start, start + elements_per_head(types[i])}});
    Shape shape = types[i].shape;
    if (shape[1] == packed.extent(1)) {
      shares.push_back(reshape(share, shape));
    } else {
      shape.insert(shape.begin() + 2, packed.extent(1) / shape[1]);
      shares.push_back(sum(reshape(share, shape), {.axes = Axes{2}}));
    }
  }
  return shares;
}

std::vector<TensorType> infer_gradient(const ir::OpDef& op, Types operands,
                                       const ir::Attributes& attributes) {
  const std::size_t count = primal_count(attributes);
  ensure(operands.size() == count + 1, "attention's gradient has one cotangent");
  const TensorType result = infer_attention(op, operands.first(count), attributes)[0];
  ensure(operands.back() == result, "a cotangent has the type of its value");
  int64_t elements = 0;
  for (const TensorType& operand : operands.first(3)) elements += elements_per_head(operand);
  return {{{result.shape[0], result.shape[1], elements}, result.dtype}};
}

Values decompose_gradient(const ir::Call& call) {
  const Value& cotangent = call.operands.back();
  const Value products = score_cotangent(call, cotangent) * call.attributes.real("scale");
  Values shares = {grouped_product(products, call.operands[1]),
                   matmul(matrix_transpose(products), call.operands[0]),
                   matmul(matrix_transpose(weights_of(call)), cotangent)};
  for (Value& share : shares) {
    share = reshape(share, {share.extent(0), share.extent(1), elements_per_head(share.type())});
  }
  return {concat(shares, 2)};
}

/// The operand that `AttentionOptions::offset` becomes.
Value offset_operand(const Value& offset, const Shape& scores) {
  if (!is_integer(offset.dtype())) {
    fail<DTypeError>("attention: offset must hold integers, got {}", to_string(offset.dtype()));
  }
  if (scores[3] > std::numeric_limits<std::int32_t>::max()) {
    fail<UnsupportedError>("attention: an offset needs fewer than 2^31 keys, got {}", scores[3]);
  }
  const Value wide = size_bytes(offset.dtype()) < 4 ? astype(offset, DType::I32) : offset;
  const Value clamped = astype(minimum(maximum(wide, 0), scores[3]), DType::I32);
  return reshape(fitted("attention", "offset", clamped, {scores[0]}), {scores[0], 1, 1, 1});
}

constexpr ir::OpDef composite(ir::OpDef op) {
  op.family = ir::Family::Composite;
  op.precision_class = ir::PrecisionClass::Product;
  op.batch = ops::batch_into_first_axis;
  return op;
}

}  // namespace

constinit const ir::OpDef kAttention = composite({.name = "attention",
                                                  .infer = infer_attention,
                                                  .jvp = attention_jvp,
                                                  .decompose = decompose_attention});
constinit const ir::OpDef kAttentionTangent = composite({.name = "attention_tangent",
                                                         .infer = infer_tangent,
                                                         .transpose = transpose_tangent,
                                                         .decompose = decompose_tangent});
constinit const ir::OpDef kAttentionGradient = composite(
    {.name = "attention_gradient", .infer = infer_gradient, .decompose = decompose_gradient});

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
    ops::require_real(kName, options.bias);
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
  const int64_t after = options.causal ? 0 : std::min(reach, scores[3]);
  const Value offset = options.offset ? offset_operand(options.offset, scores) : Value();
  const bool has_offset = offset && (after < scores[3] || reach < scores[2] + scores[3]);
  if (has_offset) operands.push_back(offset);
  const ir::Attributes attributes = {
      {"scale", scale},
      {"before", std::min(reach, scores[2] + (has_offset ? scores[3] : 0))},
      {"after", after},
      {"has_bias", int64_t{options.bias ? 1 : 0}},
      {"has_mask", int64_t{options.mask ? 1 : 0}},
      {"has_offset", int64_t{has_offset ? 1 : 0}}};
  return astype(ir::apply(kAttention, operands, attributes), dtype);
}

}  // namespace adjoin::nn
