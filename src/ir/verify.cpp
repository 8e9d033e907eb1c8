// Checks of what building a graph guarantees, so that a broken pass fails where it broke.

#include "base/fail.hpp"
#include "ir/state.hpp"

namespace adjoin {
namespace {

/// Whether `ref` is a result of a node before `end`.
bool is_defined(const ir::GraphState& graph, ir::Ref ref, std::size_t end) {
  return ref.node < end && ref.result < graph.nodes[ref.node].results.size();
}

/// Whether an input, a parameter or a capture is where its `position` says.
bool is_listed(const ir::GraphState& graph, ir::NodeId id) {
  const ir::Node& node = graph.nodes[id];
  const auto position = static_cast<std::size_t>(node.attributes.integer("position"));
  const auto is_in = [&](const std::vector<ir::NodeId>& kind) {
    return position < kind.size() && kind[position] == id;
  };
  if (node.op != &ir::kCapture) {
    return is_in(node.op == &ir::kInput ? graph.inputs : graph.params);
  }
  return is_in(graph.captures) && graph.parent &&
         is_defined(*graph.parent, graph.captured[position], graph.parent->nodes.size());
}

void verify_node(const ir::GraphState& graph, ir::NodeId id) {
  const ir::Node& node = graph.nodes[id];
  const auto require = [&](bool holds, std::string_view expectation) {
    if (holds) return;
    fail<GraphError>("verify: expected node {} ({}) of graph {} to {}", id, node.op->name,
                     ir::quote(graph.name), expectation);
  };

  std::vector<TensorType> operands;
  for (const ir::Ref operand : node.operands) {
    require(is_defined(graph, operand, id), "come after its operands");
    operands.push_back(graph.nodes[operand.node].results[operand.result]);
  }
  require(node.op->infer(*node.op, operands, node.attributes) == node.results,
          "have the types that its shape rule gives");
  require(!ir::is_leaf(node) || is_listed(graph, id), "be listed among the leaves");
  require(node.op->family != ir::Family::Source || operands.empty(), "have no operands");
  require(node.op->family != ir::Family::Composite || node.op->decompose != nullptr,
          "have a decomposition");
}

}  // namespace

void verify(const Graph& graph) {
  const ir::GraphState& state = ir::Access::state(graph);
  for (ir::NodeId id = 0; id < state.nodes.size(); ++id) verify_node(state, id);
  for (const ir::Ref output : state.outputs) {
    if (!is_defined(state, output, state.nodes.size())) {
      fail<GraphError>("verify: expected the outputs of graph {} to be its own values",
                       ir::quote(state.name));
    }
  }
}

}  // namespace adjoin
