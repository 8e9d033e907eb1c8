#include "compiler/passes/bodies.hpp"

#include <algorithm>
#include <utility>

#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using transforms::Branches;
using transforms::Flags;
using transforms::interleave;
using transforms::is_control_flow;
using transforms::is_loop;
using transforms::join;
using transforms::Loop;
using transforms::make_body;
using transforms::pick;
using transforms::Role;
using Values = std::vector<Value>;

bool has_control_flow(const Graph& graph) {
  return ir::has_node(graph, [](const ir::Node& node) { return is_control_flow(*node.op); });
}

// Pruning

/// For each result of each node, whether it is needed.
using Needs = std::vector<Flags>;

Needs needs_of(const Graph& graph, const Flags& outputs);

bool is_kept(const ir::Node& node, const Flags& results) {
  return node.op->has_effect || std::find(results.begin(), results.end(), true) != results.end();
}

Flags needed_inputs(const Graph& body, const Flags& outputs) {
  const Needs needs = needs_of(body, outputs);
  Flags inputs;
  for (const Value& input : body.inputs()) inputs.push_back(needs[ir::ref_of(input).node][0]);
  return inputs;
}

/// The operands that a control-flow node needs for `results`. A loop adds the carries it needs.
Flags needed_operands(const ir::Node& node, Flags& results) {
  if (!is_loop(*node.op)) {
    const auto [if_false, if_true] = transforms::branches_of(node.attributes);
    Flags operands = needed_inputs(if_false, results);
    const Flags others = needed_inputs(if_true, results);
    for (std::size_t i = 0; i < others.size(); ++i)
      operands[i] = i == 0 || operands[i] || others[i];
    return operands;
  }
  const Loop loop = Loop::of(node.attributes);
  const std::vector<Loop::Carry> carries = loop.carries();
  if (loop.is_conditional) results[carries.front().output] = true;
  for (;;) {
    Flags operands = needed_inputs(loop.body, results);
    const Flags before = results;
    for (const auto [input, output] : carries) {
      if (operands[input] || results[output]) operands[input] = results[output] = true;
    }
    if (results == before) return operands;
  }
}

Needs needs_of(const Graph& graph, const Flags& outputs) {
  Needs needs;
  for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
    needs.emplace_back(ir::node_at(graph, id).results.size());
  }
  const auto need = [&](ir::Ref ref) { needs[ref.node][ref.result] = true; };
  for (const Value& output : pick(graph.outputs(), outputs)) need(ir::ref_of(output));
  for (ir::NodeId id = ir::node_count(graph); id-- > 0;) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_kept(node, needs[id])) continue;
    const Flags operands = is_control_flow(*node.op) ? needed_operands(node, needs[id])
                                                     : Flags(node.operands.size(), true);
    for (const ir::Ref operand : pick(node.operands, operands)) need(operand);
  }
  return needs;
}

Values replay_needed(const Graph& target, const Graph& source, const Values& leaves,
                     const Flags& outputs);

Graph pruned_body(const Graph& body, const Flags& inputs, const Flags& outputs) {
  return make_body(body.name(), pick(body.inputs(), inputs), [&](Graph& copy, const Values& given) {
    return replay_needed(copy, body, interleave(inputs, given), outputs);
  });
}

Values pruned_node(const Graph& target, const ir::Node& node, const ir::Call& call, Flags results) {
  const Flags operands = needed_operands(node, results);
  if (!is_loop(call.op)) {
    Branches branches = transforms::branches_of(call.attributes);
    for (Graph& branch : branches) branch = pruned_body(branch, operands, results);
    return interleave(results,
                      transforms::apply_cond(target, branches, pick(call.operands, operands)));
  }
  const Loop loop = Loop::of(call.attributes);
  const Loop pruned = loop.with(pruned_body(loop.body, operands, results),
                                pick(loop.inputs, operands), pick(loop.outputs, results));
  return interleave(results, transforms::apply_loop(target, pruned, pick(call.operands, operands)));
}

/// The flagged outputs of `source`. Leaves that they do not need may be null.
Values replay_needed(const Graph& target, const Graph& source, const Values& leaves,
                     const Flags& outputs) {
  const Needs needs = needs_of(source, outputs);
  const auto prune = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
    const ir::Node& node = ir::node_at(source, id);
    if (!is_kept(node, needs[id])) return Values(node.results.size());
    if (!is_control_flow(call.op)) return std::nullopt;
    return pruned_node(target, node, call, needs[id]);
  };
  return pick(ir::replay(target, source, leaves, prune), outputs);
}

// Lowering

/// A copy of `value`, which is a constant of one element or a broadcast of one.
Value uniform_copy(Graph& graph, const Value& value) {
  const ir::Node& node = ir::node_of(value);
  if (node.op == &ir::kConstant) return graph.constant(node.attributes.array("value"));
  return ir::apply(ops::kBroadcast, {uniform_copy(graph, ir::operand_of(value, 0))},
                   node.attributes);
}

struct LoweredBody {
  /// Takes the operands that are not fixed, and then `held`.
  Graph body;
  /// Values of the enclosing graph.
  Values held;
};

LoweredBody lowered(Graph target, const Graph& body, std::span<const Value> operands,
                    const Flags& is_fixed, bool may_not_run, const BodyPipeline& pipeline) {
  // Folding would report a bad index in a body that never runs.
  const bool may_fold = !may_not_run || !transforms::may_misbehave(body);
  Graph with_params(body.name());
  Values leaves = body.inputs();
  Values held;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const auto& [shape, dtype] = leaves[i].type();
    if (!is_fixed[i]) {
      leaves[i] = with_params.input(std::to_string(i), shape, dtype);
    } else if (may_fold && ops::uniform_value(operands[i])) {
      leaves[i] = uniform_copy(with_params, operands[i]);
    } else {
      leaves[i] = with_params.param(std::to_string(i), shape, dtype);
      held.push_back(operands[i]);
    }
  }
  {
    // The tags in force in `target` are those of the node that holds the body.
    const ir::TagScope pin(with_params, {.is_pinned = ir::nested_tags(target, {}).is_pinned});
    with_params.set_outputs(with_params.call(body, leaves));
  }

  const auto sources_of = [&](const Stage& stage) {
    Values sources;
    for (const HeldIndex source : stage.sources) sources.push_back(held[source]);
    return sources;
  };
  const Stages stages = pipeline(with_params, may_not_run);
  for (const Stage& stage : stages.preparations) {
    const Values results = target.call(stage.graph, sources_of(stage));
    held.insert(held.end(), results.begin(), results.end());
  }
  return {transforms::close(stages.run.graph), sources_of(stages.run)};
}

Values lowered_loop(const Graph& target, const ir::Call& call, const BodyPipeline& pipeline) {
  const Loop loop = Loop::of(call.attributes);
  const Flags is_fixed = transforms::with_role(loop.inputs, Role::Invariant);
  const auto [body, held] =
      lowered(target, loop.body, call.operands, is_fixed, loop.is_conditional, pipeline);
  const std::vector<Role> roles =
      join(pick(loop.inputs, is_fixed, false), std::vector(held.size(), Role::Invariant));
  return transforms::apply_loop(target, loop.with(body, roles, loop.outputs),
                                join(pick(call.operands, is_fixed, false), held));
}

Values lowered_cond(const Graph& target, const ir::Call& call, const Flags& is_fixed,
                    const BodyPipeline& pipeline) {
  const Branches branches = transforms::branches_of(call.attributes);
  const LoweredBody first = lowered(target, branches[0], call.operands, is_fixed, true, pipeline);
  const LoweredBody second = lowered(target, branches[1], call.operands, is_fixed, true, pipeline);
  const Values shared = pick(call.operands, is_fixed, false);
  const Values operands = join(join(shared, first.held), second.held);
  const auto widened = [&](const Graph& body, bool is_first) {
    const Flags is_own = join(join(Flags(shared.size(), true), Flags(first.held.size(), is_first)),
                              Flags(second.held.size(), !is_first));
    return make_body(body.name(), operands, [&](Graph& branch, const Values& inputs) {
      return branch.call(body, pick(inputs, is_own));
    });
  };
  return transforms::apply_cond(target, {widened(first.body, true), widened(second.body, false)},
                                operands);
}

std::vector<std::size_t> positions_of_slices(const std::vector<Role>& roles) {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == Role::Slice) positions.push_back(i);
  }
  return positions;
}

}  // namespace

Graph prune_bodies(const Graph& graph) {
  if (!has_control_flow(graph)) return graph;
  Graph target = ir::with_leaves_of(graph);
  target.set_outputs(
      replay_needed(target, graph, ir::leaves_of(target), Flags(graph.outputs().size(), true)));
  return target;
}

Graph lower_bodies(const Graph& graph, const BodyPipeline& pipeline) {
  if (!has_control_flow(graph)) return graph;
  const Flags is_fixed = fixed_nodes(graph);
  const auto lower = [&](const Graph& target, ir::NodeId id,
                         const ir::Call& call) -> ir::Replacement {
    if (!is_control_flow(call.op)) return std::nullopt;
    if (is_loop(call.op)) return lowered_loop(target, call, pipeline);
    Flags flags;
    for (const ir::Ref ref : ir::node_at(graph, id).operands) flags.push_back(is_fixed[ref.node]);
    flags.front() = false;
    return lowered_cond(target, call, flags, pipeline);
  };
  return ir::rewrite(graph, lower);
}

exec::ControlFlow plan_control_flow(const ir::Node& node, const BodyPlanner& plan_body) {
  using Kind = exec::ControlFlow::Kind;
  if (!is_loop(*node.op)) {
    const auto [if_false, if_true] = transforms::branches_of(node.attributes);
    return {Kind::Cond, {plan_body(if_false, {}), plan_body(if_true, {})}};
  }
  const Loop loop = Loop::of(node.attributes);
  std::vector<exec::Donation> wanted;
  for (const auto [input, output] : loop.carries()) wanted.push_back({input, output});
  exec::ControlFlow control{.kind = loop.is_conditional ? Kind::While : Kind::Scan,
                            .plans = {plan_body(loop.body, wanted)},
                            .length = loop.length,
                            .is_reversed = loop.is_reversed,
                            .sliced_inputs = positions_of_slices(loop.inputs),
                            .sliced_outputs = positions_of_slices(loop.outputs)};
  Flags is_donated(loop.inputs.size());
  for (const exec::Donation& made : control.plans.front().donations) is_donated[made.input] = true;
  for (const auto [input, output] : wanted) {
    control.carries.push_back({input, output, is_donated[input]});
  }
  return control;
}

}  // namespace adjoin::compiler
