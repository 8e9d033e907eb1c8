#include "compiler/passes/raise.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "adjoin/nn.hpp"
#include "adjoin/ops.hpp"
#include "base/integers.hpp"
#include "compiler/passes/inspect.hpp"
#include "compiler/passes/pattern.hpp"
#include "ir/rewrite.hpp"
#include "nn/composites.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

using namespace pattern;
using ir::is;
using ir::operand_of;

// Composites of one operand

struct Spellings {
  Pattern gelu;
  Pattern gelu_tanh;
  Pattern softmax;
  Pattern layer_norm;
  Pattern rms_norm;
};

Pattern scaled(const Pattern& x, double factor) {
  return x * number(factor) | x / number(1 / factor);
}

/// x * (1 + curve) / 2, grouped in any way.
Pattern gated(const Pattern& x, const Pattern& curve) {
  const Pattern gate = number(1) + curve;
  return scaled(x * gate, 0.5) | scaled(x, 0.5) * gate | x * scaled(gate, 0.5);
}

Pattern divided_by_row(const Pattern& x, const Pattern& divisor) {
  return x / spread(divisor) | x * spread(number(1) / divisor);
}

Pattern normalized(const Pattern& x) {
  const Pattern variance = row_mean(x * x | power(x, 2)) + any_number();
  return divided_by_row(x, unary("sqrt", variance)) | x * spread(power(variance, -0.5));
}

Spellings make_spellings() {
  constexpr double kCubic = 0.044715;
  const Pattern x = variable();
  const Pattern cubic = x + (scaled(power(x, 3) | x * x * x, kCubic) | scaled(x, kCubic) * x * x);
  // Without the shift the formula overflows where softmax does not, so it is not a spelling.
  const Pattern weights = unary("exp", x - spread(row_reduction(ops::kReduceMax, x)));
  return {.gelu = gated(x, unary("erf", scaled(x, 1 / std::numbers::sqrt2))),
          .gelu_tanh = gated(x, unary("tanh", scaled(cubic, std::sqrt(2 / std::numbers::pi)))),
          .softmax = divided_by_row(weights, row_reduction(ops::kReduceSum, weights)),
          .layer_norm = normalized(x - spread(row_mean(x))),
          .rms_norm = normalized(x)};
}

/// The matched variable with its rows along one axis, in `shape` if possible; and that axis.
std::pair<Value, int64_t> with_row_axis(const Match& found, const Shape& shape) {
  const Rows rows = found.rows.value();
  const std::vector<int64_t> strides = dense_strides(shape);
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (Rows{shape[axis], strides[axis]} == rows) return {reshape(found.variable, shape), axis};
  }
  if (rows.stride == 1) return {reshape(found.variable, {-1, rows.length}), 1};
  return {reshape(found.variable, {-1, rows.length, rows.stride}), 1};
}

/// The operand of a matched norm, or no value unless the composite can stand for it.
Value norm_operand(const std::optional<Match>& found, const Shape& shape) {
  if (!found || !std::isfinite(found->number) || found->number < 0) return {};
  const auto [x, axis] = with_row_axis(*found, shape);
  return axis == x.rank() - 1 ? x : Value();
}

/// The composite that `root` spells, in any shape, or no value.
Value raise_formula(const Value& root) {
  static const Spellings spellings = make_spellings();
  if (const auto found = match(spellings.gelu, root)) return nn::gelu(found->variable);
  if (const auto found = match(spellings.gelu_tanh, root)) return nn::gelu(found->variable, true);
  if (const auto found = match(spellings.softmax, root)) {
    const auto [x, axis] = with_row_axis(*found, root.shape());
    return nn::softmax(x, axis);
  }
  std::optional<Match> found = match(spellings.layer_norm, root);
  if (const Value x = norm_operand(found, root.shape())) {
    return nn::layer_norm(x, {}, {}, found->number);
  }
  found = match(spellings.rms_norm, root);
  if (const Value x = norm_operand(found, root.shape())) return nn::rms_norm(x, {}, found->number);
  return {};
}

// Attention. Its scores are q kᵀ, then scaled, then biased, then masked; each step is optional.

/// Takes `where(mask, scores, -inf)` apart.
Value without_mask(const Value& scores, nn::AttentionOptions& options) {
  if (!is(scores, ops::kSelect)) return scores;
  for (const std::size_t kept : {1, 2}) {
    if (ops::uniform_value(operand_of(scores, 3 - kept)) !=
        -std::numeric_limits<double>::infinity())
      continue;
    options.mask = kept == 1 ? operand_of(scores, 0) : logical_not(operand_of(scores, 0));
    return without_reshapes(operand_of(scores, kept));
  }
  return scores;
}

/// The product that `scores` is a multiple of, or no value.
Value without_scale(const Value& scores, nn::AttentionOptions& options) {
  options.scale = 1;
  if (is(scores, ops::kDot)) return scores;
  const bool divides = is(scores, ops::kDivide);
  if (!divides && !is(scores, ops::kMultiply)) return {};
  const std::size_t factor = !divides && ops::uniform_value(operand_of(scores, 0)) ? 0 : 1;
  const std::optional<double> number = ops::uniform_value(operand_of(scores, factor));
  const Value product = without_reshapes(operand_of(scores, 1 - factor));
  if (!number || !is(product, ops::kDot)) return {};
  options.scale = divides ? 1 / *number : *number;
  return std::isnormal(static_cast<float>(*options.scale)) ? product : Value();
}

/// The product q kᵀ of `queries` by `keys` behind `scores`, or no value.
Value score_product(Value scores, int64_t queries, int64_t keys, nn::AttentionOptions& options) {
  const auto product_in = [&](const Value& term) {
    const Value product = without_scale(without_reshapes(term), options);
    const bool fits = product && product.extent(-2) == queries && product.extent(-1) == keys;
    return fits ? product : Value();
  };
  scores = without_mask(without_reshapes(scores), options);
  if (!is(scores, ops::kAdd)) return product_in(scores);
  for (const std::size_t term : {0, 1}) {
    options.bias = operand_of(scores, 1 - term);
    if (Value product = product_in(operand_of(scores, term))) return product;
  }
  return {};
}

/// The attention that `weights` times `v` spells, in any shape, or no value.
Value raise_attention(const Value& weights, const Value& v) {
  const Value softmax = without_reshapes(weights);
  const int64_t queries = weights.extent(-2);
  const int64_t keys = weights.extent(-1);
  if (!is(softmax, nn::kSoftmax) || weights.size() == 0) return {};
  const int64_t axis = ir::node_of(softmax).attributes.integer("axis");
  if (softmax.extent(axis) != keys || dense_strides(softmax.shape())[axis] != 1) return {};

  nn::AttentionOptions options;
  const Value product = score_product(operand_of(softmax, 0), queries, keys, options);
  if (!product) return {};
  const int64_t heads = weights.rank() > 2 ? weights.extent(-3) : 1;
  const int64_t batch = weights.size() / (heads * queries * keys);
  const auto by_head = [&](const Value& x) {
    return reshape(x, {batch, heads, x.extent(-2), x.extent(-1)});
  };
  if (options.bias) options.bias = reshape(options.bias, {batch, heads, queries, keys});
  if (options.mask) options.mask = reshape(options.mask, {batch, heads, queries, keys});
  return nn::attention(by_head(operand_of(product, 0)),
                       matrix_transpose(by_head(operand_of(product, 1))), by_head(v), options);
}

/// Whether nothing else needs the left operand of `product`. If something does, attention would
/// compute its weights a second time.
bool owns_left_operand(const Graph& graph, const ir::Node& product, const std::vector<int>& uses) {
  for (const ir::Node* node = &product; uses[node->operands[0].node] == 1;) {
    node = &ir::node_at(graph, node->operands[0].node);
    if (node->op != &ops::kReshape) return true;
  }
  return false;
}

}  // namespace

Graph raise_composites(const Graph& graph) {
  const std::vector<int> uses = use_counts(graph);
  return ir::rewrite(
      graph, [&](const Graph& /*target*/, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
        const bool ends_formula = &call.op == &ops::kMultiply || &call.op == &ops::kDivide;
        if (!ends_formula && &call.op != &ops::kDot) return std::nullopt;
        const ir::Node& node = ir::node_at(graph, id);
        const TensorType& type = node.results[0];
        // Halves round after each small operation, and a composite would not.
        if (type.dtype != DType::F32 && type.dtype != DType::F64) return std::nullopt;
        if (element_count(type.shape) == 0) return std::nullopt;

        Value raised;
        if (ends_formula) {
          raised = raise_formula(ir::apply(call.op, {call.operands[0], call.operands[1]}));
        } else if (owns_left_operand(graph, node, uses)) {
          raised = raise_attention(call.operands[0], call.operands[1]);
        }
        if (!raised) return std::nullopt;
        return std::vector{reshape(raised, type.shape)};
      });
}

}  // namespace adjoin::compiler
