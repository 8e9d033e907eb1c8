#include "transforms/forward.hpp"

#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "transforms/node_values.hpp"

namespace adjoin::transforms {
namespace {

/// For each node, whether its tangent can reach one of `outputs`. Only floats carry tangents.
std::vector<bool> wanted_tangents(const Graph& graph, std::span<const Value> outputs) {
  std::vector<bool> is_wanted(ir::node_count(graph), false);
  const auto want = [&](ir::Ref ref) {
    if (is_inexact(ir::type_of(graph, ref).dtype)) is_wanted[ref.node] = true;
  };
  for (const Value& output : outputs) want(ir::ref_of(output));
  for (ir::NodeId id = ir::node_count(graph); id-- > 0;) {
    if (!is_wanted[id]) continue;
    for (const ir::Ref operand : ir::node_at(graph, id).operands) want(operand);
  }
  return is_wanted;
}

bool has_rule(const ir::OpDef& op) { return op.jvp != nullptr || op.joint_jvp != nullptr; }

Duals apply_rule(const Graph& target, const ir::Call& call, std::span<const Value> tangents) {
  if (!has_rule(call.op)) {
    fail<UnsupportedError>("cannot differentiate {}: it has no jvp rule{}", call.op.name,
                           ir::source_note(target));
  }
  Duals results;
  if (call.op.joint_jvp != nullptr) {
    const std::vector<Value> both = call.op.joint_jvp(call, tangents);
    const auto middle = both.begin() + (std::ssize(both) / 2);
    results = {{both.begin(), middle}, {middle, both.end()}};
  } else {
    results.primals = ir::apply_in(target, call.op, call.operands, call.attributes);
    results.tangents = call.op.jvp(call, results.primals, tangents);
  }

  bool fits = results.tangents.size() == results.primals.size();
  for (std::size_t i = 0; fits && i < results.primals.size(); ++i) {
    fits = !results.tangents[i] || results.tangents[i].type() == results.primals[i].type();
  }
  if (!fits) {
    fail<InternalError>("internal error, the tangents of {} differ in type from its results",
                        call.op.name);
  }
  return results;
}

}  // namespace

Duals push_forward(const Graph& target, const Graph& source, const Duals& leaves,
                   std::size_t differentiated) {
  std::vector<Value> outputs = source.outputs();
  outputs.resize(differentiated);
  const std::vector<bool> is_wanted = wanted_tangents(source, outputs);

  NodeValues tangents(source);
  const std::vector<Value> source_leaves = ir::leaves_of(source);
  for (std::size_t i = 0; i < source_leaves.size(); ++i) {
    tangents[source_leaves[i]] = leaves.tangents[i];
  }

  const auto differentiate = [&](const Graph&, ir::NodeId id,
                                 const ir::Call& call) -> ir::Replacement {
    if (!is_wanted[id]) return std::nullopt;
    const ir::Node& node = ir::node_at(source, id);
    Duals operands{.primals = {call.operands.begin(), call.operands.end()}};
    for (const ir::Ref operand : node.operands) operands.tangents.push_back(tangents[operand]);
    if (are_all_null(operands.tangents)) return std::nullopt;

    // The recursion is only as deep as composites nest.
    Duals results =
        !has_rule(call.op) && call.op.decompose != nullptr
            ? push_forward(target, ir::decomposition_of(source, id), operands, node.results.size())
            : apply_rule(target, call, operands.tangents);
    tangents.of_node(id) = std::move(results.tangents);
    return std::move(results.primals);
  };

  Duals results{.primals = ir::replay(target, source, leaves.primals, differentiate)};
  for (const Value& output : outputs) results.tangents.push_back(tangents[output]);
  return results;
}

}  // namespace adjoin::transforms
