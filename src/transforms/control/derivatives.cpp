// The derivatives of loops and of `cond`, each of which is a loop or a `cond` again.

#include <algorithm>
#include <utility>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/primitives.hpp"
#include "ops/tangents.hpp"
#include "transforms/control/fixed_points.hpp"
#include "transforms/control/residuals.hpp"
#include "transforms/control/rules.hpp"

namespace adjoin::transforms {
namespace {

using Values = std::vector<Value>;

Values copy_of(std::span<const Value> values) { return {values.begin(), values.end()}; }

Flags are_present(std::span<const Value> values, bool wanted = true) {
  Flags flags;
  for (const Value& value : values) flags.push_back(static_cast<bool>(value) == wanted);
  return flags;
}

std::size_t count_of(const Flags& flags, bool wanted = true) {
  return std::count(flags.begin(), flags.end(), wanted);
}

Graph graph_of_any(std::span<const Value> values) {
  return pick(values, are_present(values)).front().graph();
}

Value zeros(const Graph& graph, const TensorType& type) {
  return full(graph, type.shape, false, type.dtype);
}

/// The results of a node of joint bodies, with a tangent, perhaps null, for each primal.
Values with_all_tangents(const Values& results, const Flags& has_tangent) {
  const std::span all(results);
  return join(copy_of(all.first(has_tangent.size())),
              interleave(has_tangent, all.subspan(has_tangent.size())));
}

/// The operand that `value` of a body is, or null if it is no input.
Value operand_behind(const Value& value, const Values& operands) {
  if (!ir::is(value, ir::kInput)) return {};
  return operands[ir::node_of(value).attributes.integer("position")];
}

/// The outputs of the loop's body, computed outside it. Null for those that vary between steps.
Values invariant_outputs(const Graph& target, const Loop& loop, const Values& operands) {
  const Flags is_invariant = with_role(loop.inputs, Role::Invariant);
  const auto skip = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
    const bool varies = count_of(are_present(call.operands), false) > 0;
    if (!varies && !call.op.has_effect) return std::nullopt;
    return Values(ir::node_at(loop.body, id).results.size());
  };
  return ir::replay(target, loop.body, interleave(is_invariant, pick(operands, is_invariant)),
                    skip);
}

/// A custom rule's sums are its author's, and keep their order.
bool may_hide_custom_rule(const ir::Node& node) {
  return node.op->family == ir::Family::Opaque && node.op != &ops::kDot;
}

/// A bounded conditional loop as a scan, whose steps after the end change nothing.
Loop as_scan(const Loop& loop) {
  const Values inputs = loop.body.inputs();
  const std::size_t predicate = loop.carries().front().input;
  const Values examples = join({inputs[predicate]}, inputs);
  const auto skip = [&](Graph&, const Values& given) {
    return pick(std::span(given).subspan(1), with_role(loop.inputs, Role::Carry));
  };
  const auto step = [&](Graph& branch, const Values& given) {
    return branch.call(loop.body, std::span(given).subspan(1));
  };
  const Branches branches = {make_body("ended", examples, skip),
                             make_body(loop.body.name(), examples, step)};
  const auto choose = [&](Graph& body, const Values& given) {
    return apply_cond(body, branches, join({given[predicate]}, given));
  };
  return {make_body(loop.body.name(), inputs, choose), loop.inputs, loop.outputs, loop.length};
}

/// A loop without a bound has no room for residuals, so its linear part does the known work again.
Values split_unbounded(const Graph& target, Loop loop, const Values& operands, Loop known,
                       const Flags& is_linear_input, const Flags& is_linear_output) {
  Values outputs = known.body.outputs();
  outputs.resize(known.outputs.size());
  known.body.set_outputs(outputs);
  loop.body = without_effects(loop.body);
  const Values known_results =
      apply_loop(target, std::move(known), pick(operands, is_linear_input, false));
  const Values results = apply_loop(target, std::move(loop), operands);
  return interleave(is_linear_output, pick(results, is_linear_output), known_results);
}

}  // namespace

// Loops

Values loop_jvp(const ir::Call& call, std::span<const Value> tangents) {
  const Loop loop = Loop::of(call.attributes);
  Flags has_tangent = are_present(tangents);
  const FlaggedBody joint = over_carries(loop, has_tangent, [&](const Flags& at_least) {
    return jvp_of_body(loop.body, has_tangent, at_least);
  });
  Values operands = copy_of(call.operands);
  for (std::size_t i = 0; i < has_tangent.size(); ++i) {
    if (has_tangent[i]) operands.push_back(ops::or_zeros(tangents[i], call.operands[i]));
  }
  const Loop both = loop.with(joint.body, join(loop.inputs, pick(loop.inputs, has_tangent)),
                              join(loop.outputs, pick(loop.outputs, joint.outputs)));
  return with_all_tangents(apply_loop(graph_of_any(call.operands), both, operands), joint.outputs);
}

// The known loop stacks the residuals, except for those that are invariant or slices of operands.
Values loop_split(const ir::Call& call, const Flags& is_linear) {
  const Graph target = graph_of_any(call.operands);
  const Values operands = copy_of(call.operands);
  Loop loop = Loop::of(call.attributes);
  if (loop.is_conditional && loop.length != Loop::kUnbounded) loop = as_scan(loop);
  Flags is_linear_input = is_linear;
  const SplitBody parts = over_carries(loop, is_linear_input, [&](const Flags& at_least) {
    return split_sparingly(loop.body, is_linear_input, at_least,
                           with_role(loop.inputs, Role::Carry, false));
  });
  Loop known = loop.with(parts.known, pick(loop.inputs, is_linear_input, false),
                         pick(loop.outputs, parts.is_linear, false));
  if (loop.is_conditional) {
    return split_unbounded(target, loop, operands, known, is_linear_input, parts.is_linear);
  }

  const Values known_operands = pick(operands, is_linear_input, false);
  const Flags is_slice = with_role(known.inputs, Role::Slice);
  const Values sliced = interleave(is_slice, pick(known_operands, is_slice));
  const Values invariants = invariant_outputs(target, known, known_operands);
  const Values outputs = known.body.outputs();
  const std::size_t known_count = known.outputs.size();
  Values kept = copy_of(std::span(outputs).first(known_count));
  Values residuals;
  std::vector<Role> roles;
  for (std::size_t i = known_count; i < outputs.size(); ++i) {
    residuals.push_back(invariants[i] ? invariants[i] : operand_behind(outputs[i], sliced));
    roles.push_back(invariants[i] ? Role::Invariant : Role::Slice);
    if (!residuals.back()) kept.push_back(outputs[i]);
  }
  known.body.set_outputs(kept);
  known.outputs.resize(kept.size(), Role::Slice);
  const Values known_results = apply_loop(target, known, known_operands);
  const Flags is_at_hand = are_present(residuals);
  residuals = interleave(is_at_hand, pick(residuals, is_at_hand),
                         std::span(known_results).subspan(known_count));

  const Loop linear = loop.with(parts.linear, join(roles, pick(loop.inputs, is_linear_input)),
                                pick(loop.outputs, parts.is_linear));
  return interleave(parts.is_linear,
                    apply_loop(target, linear, join(residuals, pick(operands, is_linear_input))),
                    known_results);
}

// After the split every carry is linear, though it may start from a known zero. The loop runs the
// other way, and further carries sum the cotangents of the invariants.
Values loop_transpose(const ir::Call& call, std::span<const TensorType> types,
                      std::span<const Value> cotangents) {
  const Graph target = graph_of_any(cotangents);
  const Loop loop = Loop::of(call.attributes);
  if (loop.is_conditional) {
    fail<UnsupportedError>(
        "cannot differentiate while_loop in reverse mode without a bound on its steps: give "
        "max_steps, or use scan, or fori_loop with fixed bounds{}",
        ir::source_note(target));
  }
  Flags is_linear = are_present(call.operands, false);
  Values given = copy_of(cotangents);
  for (const auto [input, output] : loop.carries()) {
    is_linear[input] = true;
    if (!given[output]) given[output] = zeros(target, types[input]);
  }
  const Flags has_cotangent = are_present(given);
  const FlaggedBody transposed =
      transpose_of_body(loop.body, is_linear, has_cotangent, with_role(loop.inputs, Role::Carry));

  const std::vector<Role> output_roles = pick(loop.inputs, transposed.outputs);
  const Flags is_summed = with_role(output_roles, Role::Invariant);
  const Values addends = pick(transposed.body.outputs(), is_summed);
  const std::size_t input_count = transposed.body.inputs().size();
  const auto define = [&](Graph& body, const Values& inputs) {
    const Values outputs = body.call(transposed.body, std::span(inputs).first(input_count));
    Values sums = pick(outputs, is_summed);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = inputs[input_count + i] + sums[i];
    return join(pick(outputs, is_summed, false), sums);
  };
  const std::vector<Role> sum_roles(addends.size(), Role::Carry);
  Loop backward = loop.with(
      make_body(loop.body.name(), join(transposed.body.inputs(), addends), define),
      join(join(pick(loop.inputs, is_linear, false), pick(loop.outputs, has_cotangent)), sum_roles),
      join(pick(output_roles, is_summed, false), sum_roles));
  backward.is_reversed = !loop.is_reversed;
  backward.may_regroup = !ir::has_node(loop.body, may_hide_custom_rule);

  Values operands = join(pick(call.operands, is_linear, false), pick(given, has_cotangent));
  for (const Value& addend : addends) operands.push_back(zeros(target, addend.type()));
  const Values results = apply_loop(target, std::move(backward), std::move(operands));
  return interleave(transposed.outputs,
                    interleave(is_summed, std::span(results).last(addends.size()), results));
}

// Branches

Values cond_jvp(const ir::Call& call, std::span<const Value> tangents) {
  const Flags has_tangent = are_present(tangents);
  const auto [if_false, if_true] =
      over_branches(call.attributes, [&](const Graph& branch, const Flags& at_least) {
        return jvp_of_body(branch, has_tangent, at_least);
      });
  const Values results = apply_cond(graph_of_any(call.operands), {if_false.body, if_true.body},
                                    join(copy_of(call.operands), pick(tangents, has_tangent)));
  return with_all_tangents(results, if_true.outputs);
}

// The known `cond` gives the residuals of both branches, with zeros for the one that is not taken.
Values cond_split(const ir::Call& call, const Flags& is_linear) {
  const Graph target = graph_of_any(call.operands);
  const std::array<SplitBody, 2> parts =
      over_branches(call.attributes, [&](const Graph& branch, const Flags& at_least) {
        return split_sparingly(branch, is_linear, at_least, Flags(is_linear.size(), true));
      });
  const Values known_operands = pick(call.operands, is_linear, false);
  const std::size_t known_count = count_of(parts[0].is_linear, false);

  // For each residual of either branch: its value there, that branch, and the operand that it is.
  Values inside;
  Flags is_of_true;
  Values residuals;
  for (const bool side : {false, true}) {
    const Values outputs = parts[side ? 1 : 0].known.outputs();
    for (const Value& output : std::span(outputs).subspan(known_count)) {
      inside.push_back(output);
      is_of_true.push_back(side);
      residuals.push_back(operand_behind(output, known_operands));
    }
  }
  const Flags is_at_hand = are_present(residuals);

  Branches known = {parts[0].known, parts[1].known};
  Branches linear = {parts[0].linear, parts[1].linear};
  const Values linear_operands = pick(call.operands, is_linear);
  const Values examples = join(join({call.operands.front()}, inside), linear_operands);
  for (const bool side : {false, true}) {
    Graph& body = known[side ? 1 : 0];
    Values outputs = body.outputs();
    outputs.resize(known_count);
    for (std::size_t i = 0; i < inside.size(); ++i) {
      if (is_at_hand[i]) continue;
      outputs.push_back(is_of_true[i] == side ? inside[i] : zeros(body, inside[i].type()));
    }
    body.set_outputs(outputs);

    Graph& own = linear[side ? 1 : 0];
    own = make_body(own.name(), examples, [&](Graph& branch, const Values& inputs) {
      return branch.call(own, join(pick(std::span(inputs).subspan(1), is_of_true, side),
                                   copy_of(std::span(inputs).last(linear_operands.size()))));
    });
  }

  const Values known_results = apply_cond(target, known, known_operands);
  residuals = interleave(is_at_hand, pick(residuals, is_at_hand),
                         std::span(known_results).subspan(known_count));
  const Values operands = join(join({call.operands.front()}, residuals), linear_operands);
  return interleave(parts[0].is_linear, apply_cond(target, linear, operands), known_results);
}

Values cond_transpose(const ir::Call& call, std::span<const TensorType> /*types*/,
                      std::span<const Value> cotangents) {
  const Flags is_linear = are_present(call.operands, false);
  const Flags has_cotangent = are_present(cotangents);
  const auto [if_false, if_true] =
      over_branches(call.attributes, [&](const Graph& branch, const Flags& at_least) {
        return transpose_of_body(branch, is_linear, has_cotangent, at_least);
      });
  const Values operands =
      join(pick(call.operands, is_linear, false), pick(cotangents, has_cotangent));
  return interleave(if_true.outputs,
                    apply_cond(graph_of_any(cotangents), {if_false.body, if_true.body}, operands));
}

}  // namespace adjoin::transforms
