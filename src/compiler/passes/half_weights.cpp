#include "compiler/passes/half_weights.hpp"

#include <algorithm>
#include <optional>

#include "adjoin/ops.hpp"
#include "compiler/halves.hpp"
#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using ir::NodeId;
using transforms::Loop;
using transforms::Role;
using Values = std::vector<Value>;
/// For each leaf of a graph: the half that all its uses round it to, if there is one.
using Halves = std::vector<std::optional<DType>>;

Value checked_half(const Value& x, DType half) {
  return astype(ir::apply(range_check(half), {x}), half);
}

Halves rounded_leaves(const Graph& graph) {
  const std::vector<int> uses = use_counts(graph);
  Halves by_node(uses.size());
  for (NodeId id = 0; id < uses.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (uses[id] == 0 || !is_narrowing(graph, node)) continue;
    const ir::Node& check = ir::node_at(graph, node.operands[0].node);
    if (is_range_check(check.op) && uses[check.operands[0].node] == 1) {
      by_node[check.operands[0].node] = node.results[0].dtype;
    }
  }
  Halves halves;
  for (const Value& leaf : ir::leaves_of(graph)) halves.push_back(by_node[ir::ref_of(leaf).node]);
  return halves;
}

bool is_any(const Halves& halves) {
  return std::ranges::any_of(halves, [](std::optional<DType> half) { return half.has_value(); });
}

/// `graph`, taking those of its leaves as halves already.
Graph with_half_leaves(const Graph& graph, const Halves& halves) {
  std::vector<TensorType> types;
  for (const Value& leaf : ir::leaves_of(graph)) {
    types.push_back({leaf.shape(), halves[types.size()].value_or(leaf.dtype())});
  }
  Graph target = ir::with_leaves_of(graph, types);
  Values leaves = ir::leaves_of(target);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (halves[i]) leaves[i] = astype(leaves[i], DType::F32);
  }
  const auto skip = [&](const Graph&, NodeId id, const ir::Call& call) -> ir::Replacement {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_range_check(node.op) && !is_narrowing(graph, node)) return std::nullopt;
    const Value stored = as_stored(call.operands[0]);
    if (!stored) return std::nullopt;
    return Values{is_range_check(node.op) ? call.operands[0]
                                          : astype(stored, node.results[0].dtype)};
  };
  target.set_outputs(ir::replay(target, graph, leaves, skip));
  return target;
}

/// `Input` is for numbers that were given, and at most moved about by the run.
enum class Origin : std::uint8_t { Weights, Input, Computed };

std::vector<Origin> origins_of(const Graph& graph, const std::vector<Origin>& inputs) {
  std::vector<Origin> origins;
  for (NodeId id = 0; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    Origin origin = Origin::Weights;
    if (node.op == &ir::kInput) {
      // A single number is no weight, and may well be the scale of a loss.
      const bool is_number = element_count(node.results[0].shape) == 1;
      origin = is_number ? Origin::Computed : inputs[node.attributes.integer("position")];
    }
    for (const ir::Ref operand : node.operands) origin = std::max(origin, origins[operand.node]);
    // Whatever computes the indices, the numbers that they pick are the table's.
    if (node.op == &ops::kGather && origins[node.operands[0].node] != Origin::Computed) {
      origin = std::min(origin, Origin::Input);
    }
    const bool is_given = node.operands.empty() || node.op->family == ir::Family::View ||
                          node.op->family == ir::Family::Assembly || node.op == &ops::kBarrier ||
                          node.op == &ops::kSelect;
    origins.push_back(origin == Origin::Input && !is_given ? Origin::Computed : origin);
  }
  return origins;
}

/// The recursion is only as deep as bodies nest.
Graph with_checks_of(const Graph& graph, const std::vector<Origin>& inputs) {
  const std::vector<Origin> origins = origins_of(graph, inputs);
  const auto rule = [&](const Graph& target, NodeId id, const ir::Call& call) -> ir::Replacement {
    const ir::Node& node = ir::node_at(graph, id);
    if (is_range_check(node.op) && origins[node.operands[0].node] == Origin::Computed) {
      return Values{call.operands[0]};
    }
    if (!transforms::is_control_flow(call.op)) return std::nullopt;

    std::vector<Origin> given;
    for (const ir::Ref operand : node.operands) given.push_back(origins[operand.node]);
    if (transforms::is_loop(call.op)) {
      for (const Loop::Carry carry : Loop::of(call.attributes).carries()) {
        given[carry.input] = Origin::Computed;
      }
    }
    ir::Attributes attributes = call.attributes;
    for (const auto& [name, attribute] : call.attributes.entries()) {
      const auto* body = std::get_if<Graph>(&attribute);
      if (body != nullptr) attributes = attributes.with(name, with_checks_of(*body, given));
    }
    return ir::apply_in(target, call.op, call.operands, std::move(attributes));
  };
  return ir::rewrite(graph, rule);
}

}  // namespace

Graph round_stacks_early(const Graph& graph) {
  const std::vector<Origin> origins =
      origins_of(graph, std::vector(ir::input_count(graph), Origin::Input));
  const auto rule = [&](const Graph& target, NodeId id, const ir::Call& call) -> ir::Replacement {
    if (!transforms::is_loop(call.op)) return std::nullopt;
    const Loop loop = Loop::of(call.attributes);
    Halves halves = rounded_leaves(loop.body);
    Values operands(call.operands.begin(), call.operands.end());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Origin origin = origins[ir::node_at(graph, id).operands[i].node];
      if (loop.inputs[i] != Role::Slice || origin != Origin::Weights) halves[i].reset();
      if (const std::optional<DType> half = halves[i]) {
        operands[i] = checked_half(operands[i], *half);
      }
    }
    if (!is_any(halves)) return std::nullopt;
    return transforms::apply_loop(
        target, loop.with(with_half_leaves(loop.body, halves), loop.inputs, loop.outputs),
        operands);
  };
  return ir::rewrite(graph, rule);
}

Graph keep_checks_of_weights(const Graph& graph) {
  return with_checks_of(graph, std::vector(ir::input_count(graph), Origin::Input));
}

void round_shared_sources(Stages& stages, std::size_t param_count) {
  HeldIndex next = param_count;
  for (const Stage& stage : stages.preparations) next += stage.graph.outputs().size();
  std::vector<Stage> roundings;
  for (Stage& stage : stages.preparations) {
    if (stage.sources.size() < 2) continue;
    const Halves halves = rounded_leaves(stage.graph);
    const Values params = stage.graph.params();
    for (std::size_t i = 0; i < params.size(); ++i) {
      const std::optional<DType> half = halves[i];
      if (!half) continue;
      Graph rounding(stage.graph.name());
      rounding.set_outputs({checked_half(rounding.param("weight", params[i].shape()), *half)});
      roundings.push_back({rounding, {std::exchange(stage.sources[i], next++)}});
    }
    if (is_any(halves)) stage.graph = with_half_leaves(stage.graph, halves);
  }
  stages.preparations.insert(stages.preparations.end(), roundings.begin(), roundings.end());
}

}  // namespace adjoin::compiler
