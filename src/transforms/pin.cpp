// A pin is a tag, so every transform and decomposition hands it on.
#include <utility>

#include "adjoin/precision.hpp"
#include "ir/graph.hpp"
#include "transforms/tracing.hpp"

namespace adjoin {
namespace {

ir::Tags pinned(ir::Tags tags) {
  tags.is_pinned = true;
  return tags;
}

/// The node of `value` again in `graph`, pinned, on `operands`.
Value pinned_copy(const Graph& graph, const Value& value, std::span<const Value> operands) {
  const ir::Node& node = ir::node_of(value);
  const ir::TagScope tags(graph, pinned(ir::nested_tags(graph, node.tags)));
  return ir::apply_in(graph, *node.op, operands, node.attributes)[ir::ref_of(value).result];
}

}  // namespace

Value pin_f32(const Value& value) {
  const Graph graph = value.graph();
  std::vector<Value> views;
  Value result = value;
  while (ir::node_of(result).op->family == ir::Family::View) {
    views.push_back(std::exchange(result, ir::operand_of(result, 0)));
  }

  // A leaf is no operation, and a copy of a node with an effect would repeat the effect.
  const ir::Node& node = ir::node_of(result);
  if (node.op->has_effect) {
    throw ArgumentError("pin_f32: the operation has an effect; pin the function that applies it");
  }
  if (node.operands.empty()) {
    throw ArgumentError(
        "pin_f32: expected the result of an operation, got an input, a parameter or a constant; "
        "pin the operations that use it");
  }
  std::vector<Value> operands;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    operands.push_back(ir::operand_of(result, i));
  }
  result = pinned_copy(graph, result, operands);
  for (; !views.empty(); views.pop_back()) result = pinned_copy(graph, views.back(), {&result, 1});
  return result.with_weakness(value.is_weak());
}

Function pin_f32(Function function) {
  return [function = std::move(function)](const std::vector<Value>& arguments) {
    const transforms::Traced traced = transforms::trace_call("pin_f32", function, arguments);
    Graph caller = traced.caller;
    const ir::TagScope tags(caller, pinned(ir::nested_tags(caller, {})));
    return traced.as_results(
        caller.call(traced.body, transforms::joined(arguments, traced.captures)));
  };
}

}  // namespace adjoin
