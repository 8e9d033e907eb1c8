#include "compiler/passes/inspect.hpp"

#include "base/elements.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

/// How many views a question looks through. A bound keeps the passes linear.
constexpr int kMostViews = 8;

}  // namespace

std::optional<double> scalar_of(const Value& value) {
  const Graph graph = value.graph();
  const ir::Node* node = &ir::node_of(value);
  for (int depth = 0; depth < kMostViews && node->op->family == ir::Family::View; ++depth) {
    node = &ir::node_at(graph, node->operands[0].node);
  }
  if (node->op != &ir::kConstant) return std::nullopt;
  const Array& array = node->attributes.array("value");
  if (array.size() != 1) return std::nullopt;
  return dispatch(array.dtype(),
                  [&]<class T>(T) { return convert_element<double>(array.item<T>()); });
}

Value without_reshapes(Value value) {
  for (int depth = 0; depth < kMostViews && ir::is(value, ops::kReshape); ++depth) {
    value = ir::operand_of(value, 0);
  }
  return value;
}

std::vector<int> use_counts(const Graph& graph) {
  const std::vector<bool> live = ir::live_nodes(graph);
  std::vector<int> counts(live.size());
  for (ir::NodeId id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    for (const ir::Ref operand : ir::node_at(graph, id).operands) ++counts[operand.node];
  }
  for (const Value& output : graph.outputs()) ++counts[ir::ref_of(output).node];
  return counts;
}

}  // namespace adjoin::compiler
