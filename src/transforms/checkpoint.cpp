// A checkpoint holds a body. Its derivative is a checkpoint of the body's derivative, and that
// splits into the body's own work and a linear checkpoint, which has the original operands where
// it would have had residuals. Transposing that computes the residuals again, behind a barrier.
// The linear checkpoint has the attribute `is_repeat`, since its known work has been done already.

#include <algorithm>

#include "adjoin/functions.hpp"
#include "ops/operands.hpp"
#include "transforms/bodies.hpp"
#include "transforms/calls.hpp"
#include "transforms/control/nodes.hpp"
#include "transforms/tracing.hpp"
#include "transforms/transpose.hpp"

namespace adjoin {
namespace transforms {
namespace {

using Values = std::vector<Value>;

Values apply_checkpoint(const Graph& body, std::span<const Value> operands, bool is_repeat = false);

Values checkpoint_jvp(const ir::Call& call, std::span<const Value> tangents) {
  Values operands(call.operands.begin(), call.operands.end());
  Flags has_tangent;
  for (const Value& tangent : tangents) {
    has_tangent.push_back(static_cast<bool>(tangent));
    if (tangent) operands.push_back(tangent);
  }
  const auto [body, is_nonzero] = jvp_of_body(call.attributes.graph("body"), has_tangent);
  const Values given = apply_checkpoint(body, operands);
  auto next = given.begin() + std::ssize(is_nonzero);
  Values results(given.begin(), next);
  for (const bool is_given : is_nonzero) results.push_back(is_given ? *next++ : Value());
  return results;
}

/// `body` with only the outputs that are flagged.
Graph with_outputs(const Graph& body, const Flags& flags) {
  Graph copy = close(body);
  const Values outputs = copy.outputs();
  Values kept;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) kept.push_back(outputs[i]);
  }
  copy.set_outputs(std::move(kept));
  return copy;
}

Values checkpoint_split(const ir::Call& call, const Flags& is_linear) {
  const Graph body = separate(call.attributes.graph("body"), is_linear);
  const SplitBody split = split_body(body, is_linear);
  // Another known half would only run the body's collectives once more.
  if (call.attributes.integer("is_repeat") != 0 &&
      std::find(split.is_linear.begin(), split.is_linear.end(), false) == split.is_linear.end()) {
    return apply_checkpoint(body, call.operands, true);
  }
  Values known;
  for (std::size_t i = 0; i < is_linear.size(); ++i) {
    if (!is_linear[i]) known.push_back(call.operands[i]);
  }
  // The residuals come last, and are left unused.
  known = call.operands[0].graph().call(split.known, known);
  const Values linear =
      apply_checkpoint(without_effects(with_outputs(body, split.is_linear)), call.operands, true);

  auto next_known = known.begin();
  auto next_linear = linear.begin();
  Values results;
  for (const bool flag : split.is_linear) results.push_back(flag ? *next_linear++ : *next_known++);
  return results;
}

Values checkpoint_transpose(const ir::Call& call, std::span<const TensorType> /*types*/,
                            std::span<const Value> cotangents) {
  Values leaves(call.operands.begin(), call.operands.end());
  Values known = leaves;
  // A quantised weight stays outside the barrier, so that both passes share its packed form.
  const auto passes = [](const Value& operand) {
    return !operand || is_quantized(operand.dtype());
  };
  std::erase_if(known, passes);
  known = barrier(known);
  auto next = known.begin();
  for (Value& leaf : leaves) {
    if (!passes(leaf)) leaf = *next++;
  }
  return transpose(graph_of_cotangents(cotangents), call.attributes.graph("body"), leaves,
                   cotangents)
      .leaf_cotangents;
}

ir::Batched checkpoint_batch(const ir::Call& call, const Flags& is_batched, std::int64_t size) {
  const FlaggedBody batched = batch_of_body(call.attributes.graph("body"), is_batched, size);
  return {ir::apply_all(call.op, call.operands, call.attributes.with("body", batched.body)),
          batched.outputs};
}

constexpr ir::OpDef kCheckpoint{.name = "checkpoint",
                                .infer = infer_body_call,
                                .transpose = checkpoint_transpose,
                                .decompose = inline_body,
                                .split = checkpoint_split,
                                .batch = checkpoint_batch,
                                .joint_jvp = checkpoint_jvp};

constexpr ir::OpDef kEffectfulCheckpoint = effectful(kCheckpoint);

Values apply_checkpoint(const Graph& body, std::span<const Value> operands, bool is_repeat) {
  const ir::OpDef& op = has_any_effect(body) ? kEffectfulCheckpoint : kCheckpoint;
  return ir::apply_all(op, operands,
                       {{"body", body}, {"is_repeat", std::int64_t{is_repeat ? 1 : 0}}});
}

}  // namespace

const ir::OpDef& pure_checkpoint() { return kCheckpoint; }

std::vector<const ir::OpDef*> checkpoint_operations() {
  return {&kCheckpoint, &kEffectfulCheckpoint};
}

}  // namespace transforms

Function checkpoint(Function function) {
  return [function = std::move(function)](const std::vector<Value>& arguments) {
    const transforms::Traced traced = transforms::trace_call("checkpoint", function, arguments);
    return traced.as_results(
        transforms::apply_checkpoint(traced.body, transforms::joined(arguments, traced.captures)));
  };
}

}  // namespace adjoin
