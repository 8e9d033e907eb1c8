#include "transforms/transpose.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/tangents.hpp"
#include "transforms/node_values.hpp"

namespace adjoin::transforms {
namespace {

/// A node of the linear part. Its known operands are in the target graph; linear ones are null.
struct LinearNode {
  ir::NodeId id = 0;
  std::vector<Value> operands;
};

/// Copies the known part to `target` and returns its outputs. Lists the rest in `linear_part`.
std::vector<Value> split(const Graph& target, const Graph& source, std::span<const Value> leaves,
                         std::vector<LinearNode>& linear_part) {
  const auto defer = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
    const auto is_linear = [](const Value& operand) { return !operand; };
    if (std::none_of(call.operands.begin(), call.operands.end(), is_linear)) return std::nullopt;
    require_deferrable(call.op, target);
    linear_part.push_back({id, {call.operands.begin(), call.operands.end()}});
    return std::vector<Value>(ir::node_at(source, id).results.size());
  };
  return ir::replay(target, source, leaves, defer);
}

/// The cotangents of the node's operands. Those of known operands mean nothing.
std::vector<Value> transpose_node(const Graph& target, const Graph& source,
                                  const LinearNode& linear, std::span<const Value> cotangents) {
  const ir::Node& node = ir::node_at(source, linear.id);
  if (node.op->transpose != nullptr) {
    std::vector<TensorType> types;
    for (const ir::Ref operand : node.operands) types.push_back(ir::type_of(source, operand));
    return node.op->transpose({*node.op, linear.operands, node.attributes}, types, cotangents);
  }
  if (node.op->decompose == nullptr) {
    fail<UnsupportedError>("cannot differentiate {} in reverse mode: it has no transpose rule{}",
                           node.op->name, ir::source_note(target));
  }
  // The recursion is only as deep as composites nest.
  const Graph body = ir::decomposition_of(source, linear.id);
  return transpose(target, body, linear.operands, cotangents).leaf_cotangents;
}

bool has_split_rules(const Graph& graph) {
  return ir::has_node(graph, [](const ir::Node& node) { return node.op->split != nullptr; });
}

}  // namespace

void require_deferrable(const ir::OpDef& op, const Graph& target) {
  if (!op.has_effect || op.transpose != nullptr || op.decompose != nullptr) return;
  fail<UnsupportedError>("cannot transpose {}: it has an effect{}", op.name,
                         ir::source_note(target));
}

Dependence::Dependence(Graph graph, const std::vector<bool>& is_linear) : graph_(std::move(graph)) {
  const std::vector<Value> leaves = ir::leaves_of(graph_);
  ensure(leaves.size() == is_linear.size(), "each leaf is known or linear");
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (is_linear[i]) linear_leaves_.insert(ir::ref_of(leaves[i]).node);
  }
}

bool Dependence::is_linear(const Value& value) {
  const auto is_marked = [&](ir::Ref ref) -> bool { return is_linear_[ref.node]; };
  for (auto id = static_cast<ir::NodeId>(is_linear_.size()); id < ir::node_count(graph_); ++id) {
    const std::vector<ir::Ref>& operands = ir::node_at(graph_, id).operands;
    is_linear_.push_back(linear_leaves_.contains(id) ||
                         std::any_of(operands.begin(), operands.end(), is_marked));
  }
  return is_marked(ir::ref_of(value));
}

Graph separate(const Graph& source, const std::vector<bool>& is_linear) {
  if (!has_split_rules(source)) return source;
  Graph target = ir::with_leaves_of(source);
  Dependence dependence(target, is_linear);
  const auto apply_rule = [&](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
    if (call.op.split == nullptr) return std::nullopt;
    std::vector<bool> flags;
    for (const Value& operand : call.operands) flags.push_back(dependence.is_linear(operand));
    if (!is_any(flags)) return std::nullopt;
    return call.op.split(call, flags);
  };
  target.set_outputs(ir::replay(target, source, ir::leaves_of(target), apply_rule));
  return target;
}

Transposed transpose(const Graph& target, const Graph& graph, std::span<const Value> leaves,
                     std::span<const Value> cotangents) {
  std::vector<bool> is_linear;
  for (const Value& leaf : leaves) is_linear.push_back(!leaf);
  const Graph source = separate(graph, is_linear);
  std::vector<LinearNode> linear_part;
  Transposed result{.known_outputs = split(target, source, leaves, linear_part)};

  NodeValues totals(source);
  const auto accumulate = [&](ir::Ref ref, const Value& cotangent) {
    ensure(!cotangent || cotangent.type() == ir::type_of(source, ref),
           "a cotangent has the type of its value");
    totals[ref] = ops::add_tangents(totals[ref], cotangent);
  };
  const std::vector<Value> outputs = source.outputs();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!result.known_outputs[i]) accumulate(ir::ref_of(outputs[i]), cotangents[i]);
  }

  for (; !linear_part.empty(); linear_part.pop_back()) {
    const LinearNode& linear = linear_part.back();
    if (are_all_null(totals.of_node(linear.id))) continue;
    const ir::Node& node = ir::node_at(source, linear.id);
    const ir::TagScope tags(target, ir::nested_tags(target, node.tags));
    const std::vector<Value> shares =
        transpose_node(target, source, linear, totals.of_node(linear.id));
    ensure(shares.size() == node.operands.size(), "a transpose rule answers for each operand");
    for (std::size_t i = 0; i < shares.size(); ++i) {
      if (!linear.operands[i]) accumulate(node.operands[i], shares[i]);
    }
  }

  for (const Value& leaf : ir::leaves_of(source)) result.leaf_cotangents.push_back(totals[leaf]);
  return result;
}

}  // namespace adjoin::transforms
