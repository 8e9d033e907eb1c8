#include "ops/evaluator.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/mismatch.hpp"
#include "ir/rewrite.hpp"
#include "ops/complex.hpp"

namespace adjoin::ops {
namespace {

void require_argument(const Value& leaf, const Array& argument) {
  if (argument.device().kind != DeviceKind::Cpu) {
    fail<DeviceError>("evaluate: expected \"{}\" on the host, got it on {}", leaf.name(),
                      to_string(argument.device()));
  }
  if (argument.type() == leaf.type()) return;
  fail_mismatch(argument.type(), leaf.type(),
                fmt::format("evaluate: \"{}\" must be {}, got {}", leaf.name(),
                            to_string(leaf.type()), to_string(argument.type())));
}

/// The node as a graph of simpler ones, if it computes on complex numbers or has a decomposition.
std::optional<Graph> simpler_graph(const ir::Node& node, std::span<const Array> operands) {
  const bool has_complex = std::ranges::any_of(operands, is_complex, &Array::dtype) ||
                           std::ranges::any_of(node.results, is_complex, &TensorType::dtype);
  if (operands.empty() || (!has_complex && node.op->decompose == nullptr)) return std::nullopt;
  Graph body{std::string(node.op->name)};
  std::vector<Value> inputs;
  for (const Array& operand : operands) {
    inputs.push_back(body.input(std::to_string(inputs.size()), operand.shape(), operand.dtype()));
  }
  const ir::Call call{*node.op, inputs, node.attributes};
  ir::Replacement results = has_complex ? in_parts(body, call) : std::nullopt;
  if (!results && node.op->decompose != nullptr) results = ir::decompose(call);
  if (!results) return std::nullopt;
  body.set_outputs(std::move(*results));
  return body;
}

}  // namespace

void copy_bytes(const ir::OpDef& /*op*/, std::span<const Array> operands,
                const ir::Attributes& /*attributes*/, std::span<Array> results) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::copy_n(static_cast<const std::byte*>(operands[i].data()), operands[i].size_bytes(),
                static_cast<std::byte*>(results[i].data()));
  }
}

std::vector<Array> evaluate(const ir::Node& node, std::span<const Array> operands) {
  if (const std::optional<Graph> body = simpler_graph(node, operands))
    return evaluate(*body, operands);
  if (node.op->evaluate == nullptr) {
    fail<UnsupportedError>("evaluate: {} has no scalar definition", node.op->name);
  }
  std::vector<Array> results;
  for (const TensorType& type : node.results)
    results.push_back(Array::empty(type.shape, type.dtype));
  node.op->evaluate(*node.op, operands, node.attributes, results);
  return results;
}

std::vector<Array> evaluate(const Graph& graph, std::span<const Array> arguments) {
  if (!graph.captures().empty()) {
    fail<GraphError>("evaluate: graph \"{}\" uses values of the graph that encloses it",
                     graph.name());
  }
  const std::vector<Value> leaves = ir::leaves_of(graph);
  if (arguments.size() != leaves.size()) {
    fail<BindingError>("evaluate: graph \"{}\" has {} inputs and parameters, got {} arguments",
                       graph.name(), leaves.size(), arguments.size());
  }
  std::vector<std::vector<Array>> results(ir::node_count(graph));
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    require_argument(leaves[i], arguments[i]);
    results[ir::ref_of(leaves[i]).node] = {arguments[i]};
  }

  const std::vector<bool> is_live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_live[id] || ir::is_leaf(node)) continue;
    std::vector<Array> operands;
    for (const ir::Ref ref : node.operands) operands.push_back(results[ref.node][ref.result]);
    results[id] = evaluate(node, operands);
  }

  std::vector<Array> outputs;
  for (const Value& output : graph.outputs()) {
    const ir::Ref ref = ir::ref_of(output);
    outputs.push_back(results[ref.node][ref.result]);
  }
  return outputs;
}

}  // namespace adjoin::ops
