// Batches of loops and of `cond`. Where members of a batch disagree on a predicate, a body runs for
// all of them, and only the results of the active ones are used.

#include "ops/batching.hpp"

#include <utility>

#include "adjoin/ops.hpp"
#include "base/integers.hpp"
#include "transforms/control/fixed_points.hpp"
#include "transforms/control/rules.hpp"

namespace adjoin::transforms {
namespace {

using Values = std::vector<Value>;

/// `a` for the members that are active, and `b` for the others.
Value by_member(const Value& is_active, const Value& a, const Value& b) {
  Shape shape(a.rank(), 1);
  shape.front() = is_active.size();
  return where(reshape(is_active, shape), a, b);
}

/// The batched outputs of `body`, which mean something for the active members alone. If the body
/// could misbehave, the others run on the inputs of an active one, of which there must be one.
Values call_for_active(Graph& caller, const Graph& body, Values inputs, const Flags& is_batched,
                       const Value& is_active) {
  const int64_t size = is_active.size();
  const Value model =
      may_misbehave(body) ? min(where(is_active, arange(caller, size), size - 1)) : Value();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_batched[i]) continue;
    const Value stand_in = model ? take(inputs[i], model, 0, IndexMode::Clamp) : inputs[i];
    inputs[i] = by_member(is_active, inputs[i], stop_gradient(stand_in));
  }
  return caller.call(body, inputs);
}

/// A scan over the members, so that each has exactly its own effects.
ir::Batched member_by_member(const ir::Call& call, const Values& examples, const Flags& is_batched,
                             int64_t size) {
  const Graph body = make_body("member", examples, [&](Graph& member, const Values& inputs) {
    return ir::apply_in(member, call.op, inputs, call.attributes);
  });
  Loop loop{body, {}, std::vector(body.outputs().size(), Role::Slice), size};
  for (const bool flag : is_batched) loop.inputs.push_back(flag ? Role::Slice : Role::Invariant);
  return ops::all_batched(apply_loop(call.operands.front().graph(), std::move(loop),
                                     {call.operands.begin(), call.operands.end()}));
}

/// Runs a conditional loop, all of whose carries are batched, until no member is active.
Values until_all_end(const Graph& target, const Loop& loop, const Values& operands,
                     const Flags& is_batched) {
  const std::vector<Loop::Carry> carries = loop.carries();
  const Value any_active = max(operands[carries.front().input]);
  const auto define = [&](Graph& body, const Values& given) {
    const Values inputs(given.begin() + 1, given.end());
    const Value& is_active = inputs[carries.front().input];
    Values outputs = call_for_active(body, loop.body, inputs, is_batched, is_active);
    for (const auto [input, output] : carries) {
      outputs[output] = by_member(is_active, outputs[output], inputs[input]);
    }
    return join({max(outputs[carries.front().output])}, outputs);
  };
  const Values all = join({any_active}, operands);
  const Values results =
      apply_loop(target,
                 loop.with(make_body(loop.body.name(), all, define),
                           join({Role::Carry}, loop.inputs), join({Role::Carry}, loop.outputs)),
                 all);
  return {results.begin() + 1, results.end()};
}

/// The results of `branch` for the active members. It runs only if there is one.
Values run_if_any(Graph target, const Graph& branch, const Values& operands,
                  const Flags& is_batched, const Value& is_active) {
  if (!may_misbehave(branch)) {
    return call_for_active(target, branch, operands, is_batched, is_active);
  }
  const auto skip = [&](Graph& body, const Values&) {
    Values outputs;
    for (const Value& output : branch.outputs()) {
      outputs.push_back(full(body, output.shape(), false, output.dtype()));
    }
    return outputs;
  };
  const auto run = [&](Graph& body, const Values& given) {
    return call_for_active(body, branch, {given.begin() + 2, given.end()}, is_batched, given[1]);
  };
  const Values all = join({max(is_active), is_active}, operands);
  return apply_cond(target, {make_body("unused", all, skip), make_body(branch.name(), all, run)},
                    all);
}

}  // namespace

ir::Batched loop_batch(const ir::Call& call, const Flags& is_batched, int64_t size) {
  const Loop loop = Loop::of(call.attributes);
  const std::vector<Loop::Carry> carries = loop.carries();
  Flags inputs = is_batched;
  const auto diverges = [&] { return loop.is_conditional && inputs[carries.front().input]; };
  const FlaggedBody batched = over_carries(loop, inputs, [&](Flags at_least) {
    // Members that end at different steps differ in every carry.
    if (diverges()) at_least.assign(at_least.size(), true);
    return batch_of_body(loop.body, inputs, size, at_least);
  });
  if (diverges() && (call.op.has_effect || size == 0)) {
    return member_by_member(call, loop.body.inputs(), is_batched, size);
  }

  Values operands(call.operands.begin(), call.operands.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (inputs[i] && !is_batched[i]) operands[i] = ops::repeat_for_batch(operands[i], size);
    if (inputs[i] && loop.inputs[i] == Role::Slice) {
      operands[i] = ops::with_axis_moved(operands[i], 0, 1);
    }
  }
  const Graph target = call.operands.front().graph();
  const Loop whole = loop.with(batched.body, loop.inputs, loop.outputs);
  Values results = diverges() ? until_all_end(target, whole, operands, inputs)
                              : apply_loop(target, whole, operands);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (batched.outputs[i] && loop.outputs[i] == Role::Slice) {
      results[i] = ops::with_axis_moved(results[i], 0, 1);
    }
  }
  return {std::move(results), batched.outputs};
}

ir::Batched cond_batch(const ir::Call& call, const Flags& is_batched, int64_t size) {
  const Graph target = call.operands.front().graph();
  if (!is_batched.front()) {
    const auto [if_false, if_true] =
        over_branches(call.attributes, [&](const Graph& branch, const Flags& at_least) {
          return batch_of_body(branch, is_batched, size, at_least);
        });
    return {apply_cond(target, {if_false.body, if_true.body}, call.operands), if_true.outputs};
  }

  const Branches branches = branches_of(call.attributes);
  if (call.op.has_effect || size == 0) {
    return member_by_member(call, branches[0].inputs(), is_batched, size);
  }
  const Values operands(call.operands.begin(), call.operands.end());
  const Value& predicate = operands.front();
  const auto results_of = [&](const Graph& branch, const Value& is_active) {
    const Flags all(branch.outputs().size(), true);
    return run_if_any(target, batch_of_body(branch, is_batched, size, all).body, operands,
                      is_batched, is_active);
  };
  const Values otherwise = results_of(branches[0], logical_not(predicate));
  Values results = results_of(branches[1], predicate);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = by_member(predicate, results[i], otherwise[i]);
  }
  return ops::all_batched(std::move(results));
}

}  // namespace adjoin::transforms
