#include "compiler/passes/precision.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "compiler/halves.hpp"
#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "nn/composites.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using ir::Family;
using ir::NodeId;
using Values = std::vector<Value>;

DType dtype_for(std::optional<Precision> own, const CompileOptions& options) {
  // Naming it refuses a number that is no precision.
  return parse_dtype(to_string(own.value_or(options.precision.value_or(Precision::F32))));
}

void collect_labels(const Graph& graph, std::set<std::string_view>& labels) {
  for (NodeId id = 0; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (node.tags.source) labels.insert(*node.tags.source);
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (const auto* body = std::get_if<Graph>(&attribute)) collect_labels(*body, labels);
    }
  }
}

// Products

bool is_attention(const ir::OpDef* op) {
  return op == &nn::kAttention || op == &nn::kAttentionGradient;
}

bool multiplies(const ir::Node& node) { return node.op == &ops::kDot || is_attention(node.op); }

/// Whether an operand of a node that multiplies is a matrix, rather than a bias or a mask.
bool is_factor(const ir::Node& node, std::size_t operand) {
  return operand < 3 || (node.op == &nn::kAttentionGradient && operand + 1 == node.operands.size());
}

/// What the factors of the node are rounded to; f32 if they are not, or it has none.
DType factor_dtype(const ir::Node& node, const Precisions& precisions) {
  if (!multiplies(node) || node.tags.is_pinned || node.results[0].dtype != DType::F32) {
    return DType::F32;
  }
  const ir::OpDef* const whole = node.tags.composite;
  if (is_attention(node.op) || (whole != nullptr && whole->name.starts_with("attention"))) {
    return precisions.attention;
  }
  // The inner product of two vectors is a reduction.
  const Shape& shape = node.results[0].shape;
  return shape.back() == 1 && shape.end()[-2] == 1 ? DType::F32 : precisions.products;
}

// Where values go

/// What becomes of a node's value, as far as elementwise work and rearrangement carry it.
struct Fate {
  /// It reaches an output, a loop, an f32 product or a softmax, all of which get every digit.
  bool is_exact = false;
  /// It reaches an exponential, where a huge negative number has a meaning.
  bool may_be_mask = false;
  /// It reaches pinned work, or becomes an integer or an f64.
  bool is_pinned = false;
  /// It reaches a half-precision product or a norm.
  bool is_activation = false;
  /// No one epilogue can take it to its end: it reaches a reduction, say, or two factors.
  bool waits = false;
  /// The factor that it ends in.
  std::optional<NodeId> factor = std::nullopt;

  void join(const Fate& other) {
    is_exact = is_exact || other.is_exact;
    may_be_mask = may_be_mask || other.may_be_mask;
    is_pinned = is_pinned || other.is_pinned;
    is_activation = is_activation || other.is_activation;
    waits = waits || other.waits || (factor && other.factor && factor != other.factor);
    if (!factor) factor = other.factor;
  }
};

/// What one use by `user`, whose own fate is `onward`, means for an operand.
Fate fate_in(const Graph& graph, const ir::Node& user, std::size_t operand, Fate onward,
             const Precisions& precisions) {
  const ir::OpDef& op = *user.op;
  if (&op == &ops::kReduceMax || (multiplies(user) && !is_factor(user, operand))) {
    return {.is_exact = true, .may_be_mask = true};
  }
  if (multiplies(user)) {
    if (factor_dtype(user, precisions) == DType::F32) return {.is_exact = true};
    const Viewed factor(ir::value_at(graph, user.operands[operand]));
    return {.is_activation = true, .factor = ir::ref_of(factor.base()).node};
  }
  if (transforms::is_loop(op)) {
    const transforms::Role role = transforms::Loop::of(user.attributes).inputs[operand];
    return {.is_exact = true, .may_be_mask = role != transforms::Role::Carry};
  }
  if (transforms::is_control_flow(op) || op.is_external || op.has_effect) {
    return {.is_exact = true, .may_be_mask = true};
  }

  const bool passes_on = op.family == Family::Elementwise || op.family == Family::View ||
                         op.family == Family::Assembly;
  if (user.tags.precision_class == ir::PrecisionClass::Normalization) {
    onward = {.is_activation = true, .waits = true};
  } else if (!passes_on) {
    onward = {.may_be_mask = &op == &ops::kBarrier && onward.may_be_mask, .waits = true};
  }
  const bool changes_dtype = &op == &ops::kConvert && user.results[0].dtype != DType::Bool;
  onward.is_exact = onward.is_exact || changes_dtype;
  if (changes_dtype && ir::type_of(graph, user.operands[0]).dtype == DType::F32) {
    onward.is_pinned = onward.is_pinned || !is_half(user.results[0].dtype);
  }
  onward.may_be_mask = onward.may_be_mask || op.name == "exp";
  return onward;
}

/// Printing or checking a value is no use of it, so that it shows what the program does unwatched.
std::vector<Fate> fates_of(const Graph& graph, const Precisions& precisions) {
  std::vector<Fate> fates(ir::node_count(graph));
  std::vector<bool> is_used(fates.size());
  for (const Value& output : graph.outputs()) {
    fates[ir::ref_of(output).node].is_exact = true;
    is_used[ir::ref_of(output).node] = true;
  }
  for (NodeId id = ir::node_count(graph); id-- > 0;) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_used[id] && (!node.op->has_effect || node.op == &ops::kCallback)) continue;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      is_used[node.operands[i].node] = true;
      Fate use = fate_in(graph, node, i, fates[id], precisions);
      use.is_pinned = use.is_pinned || node.tags.is_pinned;
      fates[node.operands[i].node].join(use);
    }
  }
  return fates;
}

// Rounding

/// Rounds before the views, so that all views of a value share one copy of it.
Value narrowed(const Value& x, DType half, bool enters_concat = true) {
  if (const Value stored = as_stored(x)) return astype(stored, half);
  Viewed viewed(x);
  // A slice of an input may be a small part of it.
  if (ir::is(viewed.base(), ir::kInput)) viewed = Viewed(x, &ops::kSlice);

  const ir::Node& base = ir::node_of(viewed.base());
  Value whole;
  if (enters_concat && base.op == &ops::kConcat) {
    Values pieces;
    for (std::size_t i = 0; i < base.operands.size(); ++i) {
      pieces.push_back(narrowed(ir::operand_of(viewed.base(), i), half, false));
    }
    whole = ir::apply(ops::kConcat, pieces, base.attributes);
  } else {
    const ir::TagScope tags(x.graph(), {.source = base.tags.source});
    whole = astype(ir::apply(range_check(half), {viewed.base()}), half);
  }
  return viewed.of(whole);
}

Value rounded_product(const ir::Node& node, const ir::Call& call, DType half, DType stored) {
  Values operands(call.operands.begin(), call.operands.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    // A half that the graph declares is not rounded again.
    if (!is_factor(node, i) || as_stored(operands[i])) continue;
    operands[i] = astype(narrowed(operands[i], half), DType::F32);
  }
  return astype(astype(ir::apply(call.op, operands, call.attributes), stored), DType::F32);
}

bool is_embedding(const ir::Node& node, const ir::Call& call) {
  if (node.op != &ops::kGather || node.tags.is_pinned) return false;
  const Value table = Viewed(call.operands[0]).base();
  return table.dtype() == DType::F32 && table.rank() > 1 &&
         (ir::is(table, ir::kParam) || ir::is(table, ir::kConstant));
}

}  // namespace

Precisions::Precisions(const CompileOptions& options) {
  const PrecisionPolicy policy = options.policy.value_or(PrecisionPolicy());
  products = dtype_for(policy.products, options);
  attention = dtype_for(policy.attention, options);
  embeddings = dtype_for(policy.embeddings, options);
  intermediates = dtype_for(policy.intermediates, options);
}

bool Precisions::is_all_f32() const {
  return products == DType::F32 && attention == DType::F32 && embeddings == DType::F32;
}

std::string to_string(const Precisions& precisions) {
  const auto& [products, attention, embeddings, intermediates] = precisions;
  if (products == attention && products == embeddings && products == intermediates) {
    return std::string(to_string(products));
  }
  return fmt::format("products {}, attention {}, embeddings {}, intermediates {}",
                     to_string(products), to_string(attention), to_string(embeddings),
                     to_string(intermediates));
}

void require_labels(const Graph& graph, const std::vector<std::string>& labels) {
  if (labels.empty()) return;
  std::set<std::string_view> known;
  collect_labels(graph, known);
  for (const std::string& label : labels) {
    if (known.contains(label)) continue;
    fail<ArgumentError>("compile: the policy pins {:?}, but no node of {:?} has that label", label,
                        graph.name());
  }
}

Graph pin_labelled(const Graph& graph, const std::vector<std::string>& labels) {
  if (labels.empty()) return graph;
  const std::set<std::string_view> pinned(labels.begin(), labels.end());
  const auto pin = [&](const Graph& target, NodeId id, const ir::Call& call) -> ir::Replacement {
    ir::Tags tags = ir::node_at(graph, id).tags;
    if (!tags.source || !pinned.contains(*tags.source)) return std::nullopt;
    tags.is_pinned = true;
    const ir::TagScope scope(target, tags);
    return ir::apply_in(target, call.op, call.operands, call.attributes);
  };
  return ir::rewrite(graph, pin);
}

Graph round_to_precision(const Graph& graph, const Precisions& precisions, bool is_body) {
  const std::vector<Fate> fates = fates_of(graph, precisions);
  return ir::rewrite(graph, [&](const Graph&, NodeId id, const ir::Call& call) -> ir::Replacement {
    const ir::Node& node = ir::node_at(graph, id);
    const Fate& fate = fates[id];
    if (const DType half = factor_dtype(node, precisions); half != DType::F32) {
      const bool is_stored = fate.waits && !fate.is_exact && !fate.is_pinned;
      return Values{
          rounded_product(node, call, half, is_stored ? precisions.intermediates : DType::F32)};
    }
    if (precisions.embeddings == DType::F32 || !is_embedding(node, call) || fate.may_be_mask ||
        fate.is_pinned || (is_body && !fate.is_activation)) {
      return std::nullopt;
    }
    const Value table = narrowed(call.operands[0], precisions.embeddings);
    return Values{
        astype(ir::apply(call.op, {table, call.operands[1]}, call.attributes), DType::F32)};
  });
}

}  // namespace adjoin::compiler
