#include "transforms/transpose.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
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
    if (call.op.has_effect) {
      fail<UnsupportedError>("cannot transpose {}: it has an effect{}", call.op.name,
                             ir::source_note(target));
    }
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

}  // namespace

Transposed transpose(const Graph& target, const Graph& source, std::span<const Value> leaves,
                     std::span<const Value> cotangents) {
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
