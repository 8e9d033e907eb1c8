#include "transforms/control/nodes.hpp"

#include <algorithm>
#include <utility>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"
#include "ir/rewrite.hpp"
#include "ops/batching.hpp"
#include "ops/evaluator.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "transforms/calls.hpp"
#include "transforms/control/rules.hpp"
#include "transforms/tracing.hpp"

namespace adjoin::transforms {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;

template <class To, class From>
std::vector<To> cast_all(const std::vector<From>& items) {
  std::vector<To> result;
  result.reserve(items.size());
  for (const From item : items) result.push_back(static_cast<To>(item));
  return result;
}

// Shape rules. Users' mistakes are refused when a body is traced.

/// The types that the body's inputs or outputs have outside the loop.
Types outer_types(const Values& values, const std::vector<Role>& roles, int64_t length) {
  ensure(values.size() == roles.size(), "each input and output of a loop has a role");
  Types types = ops::types_of(values);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (roles[i] == Role::Slice) types[i].shape = ops::prepend(length, types[i].shape);
  }
  return types;
}

Types infer_loop(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                 const ir::Attributes& attributes) {
  const Loop loop = Loop::of(attributes);
  Types results = outer_types(loop.body.outputs(), loop.outputs, loop.length);
  ensure(std::ranges::equal(operands, outer_types(loop.body.inputs(), loop.inputs, loop.length)),
         "a loop's operands fit its body");
  for (const auto [input, output] : loop.carries()) {
    ensure(operands[input] == results[output], "a carry keeps its type");
  }
  return results;
}

Types infer_cond(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                 const ir::Attributes& attributes) {
  const Branches branches = branches_of(attributes);
  Types results = ops::types_of(branches[0].outputs());
  ensure(operands.front() == TensorType{{}, DType::Bool}, "a predicate is a scalar bool");
  for (const Graph& branch : branches) {
    ensure(std::ranges::equal(operands, ops::types_of(branch.inputs())) &&
               results == ops::types_of(branch.outputs()),
           "both branches fit their cond");
  }
  return results;
}

// Scalar evaluation

std::span<std::byte> slice_bytes(const Array& stacked, int64_t position) {
  const int64_t bytes = stacked.size_bytes() / stacked.shape().front();
  return {static_cast<std::byte*>(stacked.data()) + (position * bytes),
          static_cast<std::size_t>(bytes)};
}

bool holds(const Array& predicate) { return predicate.span<bool>().front(); }

void evaluate_loop(const ir::OpDef& /*op*/, std::span<const Array> operands,
                   const ir::Attributes& attributes, std::span<Array> results) {
  const Loop loop = Loop::of(attributes);
  const std::vector<Loop::Carry> carries = loop.carries();
  const Types types = ops::types_of(loop.body.inputs());
  std::vector<Array> inputs(operands.begin(), operands.end());
  for (int64_t step = 0; step < loop.length; ++step) {
    if (loop.is_conditional && !holds(inputs[carries.front().input])) break;
    const int64_t position = loop.is_reversed ? loop.length - 1 - step : step;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (loop.inputs[i] != Role::Slice) continue;
      inputs[i] = Array::copy(types[i], slice_bytes(operands[i], position));
    }
    const std::vector<Array> outputs = ops::evaluate(loop.body, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (loop.outputs[i] != Role::Slice) continue;
      const std::span<std::byte> target = slice_bytes(results[i], position);
      std::copy_n(static_cast<const std::byte*>(outputs[i].data()), target.size(), target.data());
    }
    for (const auto [input, output] : carries) inputs[input] = outputs[output];
  }
  for (const auto [input, output] : carries) results[output] = inputs[input];
}

void evaluate_cond(const ir::OpDef& /*op*/, std::span<const Array> operands,
                   const ir::Attributes& attributes, std::span<Array> results) {
  const Graph branch = branches_of(attributes)[holds(operands.front()) ? 1 : 0];
  std::ranges::copy(ops::evaluate(branch, operands), results.begin());
}

// The operations: first without an effect, and then with one.

constexpr std::array<ir::OpDef, 2> with_and_without_effect(const ir::OpDef& op) {
  return {op, effectful(op)};
}

constexpr ir::OpDef define_loop(std::string_view name) {
  return {.name = name,
          .infer = infer_loop,
          .evaluate = evaluate_loop,
          .transpose = loop_transpose,
          .split = loop_split,
          .batch = loop_batch,
          .joint_jvp = loop_jvp};
}

constexpr auto kScan = with_and_without_effect(define_loop("scan"));
constexpr auto kWhileLoop = with_and_without_effect(define_loop("while_loop"));
constexpr auto kCond = with_and_without_effect({.name = "cond",
                                                .infer = infer_cond,
                                                .evaluate = evaluate_cond,
                                                .transpose = cond_transpose,
                                                .split = cond_split,
                                                .batch = cond_batch,
                                                .joint_jvp = cond_jvp});

Values add_loop_node(const Graph& target, Loop loop, Values operands) {
  if (operands.empty()) {
    // Passes take a node without operands for a constant.
    operands = {full(target, {}, false, DType::Bool)};
    loop.inputs = {Role::Invariant};
    loop.body = make_body(loop.body.name(), operands,
                          [&](Graph& body, const Values&) { return body.call(loop.body, {}); });
  }
  const ir::OpDef& op =
      (loop.is_conditional ? kWhileLoop : kScan)[has_any_effect(loop.body) ? 1 : 0];
  ir::Attributes attributes = {{"body", loop.body},
                               {"inputs", cast_all<int64_t>(loop.inputs)},
                               {"outputs", cast_all<int64_t>(loop.outputs)},
                               {"length", loop.length},
                               {"reversed", int64_t{loop.is_reversed ? 1 : 0}},
                               {"conditional", int64_t{loop.is_conditional ? 1 : 0}}};
  if (loop.may_regroup) attributes = attributes.with("regroup", int64_t{1});
  return ir::apply_in(target, op, operands, attributes);
}

Values results_of_no_steps(const Graph& target, const Loop& loop, const Values& operands) {
  Values results;
  for (const TensorType& type : outer_types(loop.body.outputs(), loop.outputs, 0)) {
    results.push_back(full(target, type.shape, false, type.dtype));
  }
  for (const auto [input, output] : loop.carries()) results[output] = operands[input];
  return results;
}

}  // namespace

Loop Loop::of(const ir::Attributes& attributes) {
  return {attributes.graph("body"),
          cast_all<Role>(attributes.integers("inputs")),
          cast_all<Role>(attributes.integers("outputs")),
          attributes.integer("length"),
          attributes.integer("reversed") != 0,
          attributes.integer("conditional") != 0,
          std::ranges::count(attributes.entries(), "regroup", &ir::Attributes::Entry::first) > 0 &&
              attributes.integer("regroup") != 0};
}

std::vector<Loop::Carry> Loop::carries() const {
  std::vector<Carry> pairs;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input] == Role::Carry) pairs.push_back({input});
  }
  ensure(std::ranges::count(outputs, Role::Carry) == std::ssize(pairs), "carries come in pairs");
  auto pair = pairs.begin();
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (outputs[output] == Role::Carry) (pair++)->output = output;
  }
  return pairs;
}

Loop Loop::with(Graph new_body, std::vector<Role> new_inputs, std::vector<Role> new_outputs) const {
  return {std::move(new_body),
          std::move(new_inputs),
          std::move(new_outputs),
          length,
          is_reversed,
          is_conditional,
          may_regroup};
}

Branches branches_of(const ir::Attributes& attributes) {
  return {attributes.graph("if_false"), attributes.graph("if_true")};
}

bool is_loop(const ir::OpDef& op) { return op.infer == infer_loop; }

bool is_cond(const ir::OpDef& op) { return op.infer == infer_cond; }

Values apply_loop(const Graph& target, Loop loop, Values operands) {
  if (loop.length == 0) return results_of_no_steps(target, loop, operands);
  const Values inputs = loop.body.inputs();
  const Values outputs = loop.body.outputs();
  const std::vector<Loop::Carry> carries = loop.carries();
  Flags is_computed(outputs.size(), true);
  Values unchanged;
  for (const auto [input, output] : std::span(carries).subspan(loop.is_conditional ? 1 : 0)) {
    if (!outputs[output].is(inputs[input])) continue;
    loop.inputs[input] = Role::Invariant;
    is_computed[output] = false;
    unchanged.push_back(operands[input]);
  }
  if (!unchanged.empty()) {
    loop.outputs = pick(loop.outputs, is_computed);
    loop.body = make_body(loop.body.name(), inputs, [&](Graph& body, const Values& given) {
      return pick(body.call(loop.body, given), is_computed);
    });
  }
  return interleave(is_computed, add_loop_node(target, std::move(loop), std::move(operands)),
                    unchanged);
}

Values apply_cond(const Graph& target, const Branches& branches, std::span<const Value> operands) {
  return ir::apply_in(target, kCond[std::ranges::any_of(branches, has_any_effect) ? 1 : 0],
                      operands, {{"if_false", branches[0]}, {"if_true", branches[1]}});
}

std::string describe(const ir::Node& node) {
  const int64_t length = is_loop(*node.op) ? node.attributes.integer("length") : Loop::kUnbounded;
  if (length == Loop::kUnbounded) return std::string(node.op->name);
  return fmt::format("{} of {}{} step{}", node.op->name,
                     node.attributes.integer("conditional") != 0 ? "at most " : "", length,
                     length == 1 ? "" : "s");
}

bool may_misbehave(const ir::Node& node) {
  const ir::OpDef& op = *node.op;
  if (op.has_effect || &op == &ops::kCheckIndex) return true;
  if (op.is_external) return !op.may_run_early;
  if (is_loop(op) && node.attributes.integer("length") == Loop::kUnbounded) return true;
  return std::ranges::any_of(node.attributes.entries(), [](const ir::Attributes::Entry& entry) {
    const Graph* const body = std::get_if<Graph>(&entry.second);
    return body != nullptr && may_misbehave(*body);
  });
}

bool may_misbehave(const Graph& body) {
  const std::vector<bool> is_live = ir::live_nodes(body);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    if (!is_live[id]) continue;
    const ir::Node& node = ir::node_at(body, id);
    if (node.op->decompose != nullptr ? may_misbehave(ir::decomposition_of(body, id))
                                      : may_misbehave(node)) {
      return true;
    }
  }
  return false;
}

Graph without_effects(const Graph& body) {
  if (!has_any_effect(body)) return body;
  const auto drop = [&](const Graph& target, ir::NodeId id,
                        const ir::Call& call) -> ir::Replacement {
    if (!call.op.has_effect) return std::nullopt;
    if (ir::node_at(body, id).results.empty()) return Values();
    const Values operands(call.operands.begin(), call.operands.end());
    if (is_loop(call.op)) {
      Loop loop = Loop::of(call.attributes);
      loop.body = without_effects(loop.body);
      return apply_loop(target, std::move(loop), operands);
    }
    if (is_cond(call.op)) {
      const auto [if_false, if_true] = branches_of(call.attributes);
      return apply_cond(target, {without_effects(if_false), without_effects(if_true)}, operands);
    }
    // Inlining a checkpoint or a custom call would lose its rules.
    ir::Attributes attributes = call.attributes;
    for (const auto& [name, attribute] : call.attributes.entries()) {
      if (const Graph* const held = std::get_if<Graph>(&attribute)) {
        attributes = attributes.with(name, without_effects(*held));
      }
    }
    for (const ir::OpDef* pure : {&pure_checkpoint(), &pure_custom_call()}) {
      if (pure->name != call.op.name) continue;
      const ir::OpDef& op = has_any_effect(attributes.graph("body")) ? call.op : *pure;
      return ir::apply_in(target, op, operands, attributes);
    }
    return std::nullopt;
  };
  return ir::rewrite(body, drop);
}

Graph make_body(const std::string& name, std::span<const Value> examples,
                const BodyDefinition& define) {
  Graph body(name);
  for (const Value& example : examples) add_body_input(body, example.type());
  body.set_outputs(define(body, body.inputs()));
  return body;
}

Values interleave(const Flags& flags, std::span<const Value> flagged,
                  std::span<const Value> others) {
  Values values(flags.size());
  for (std::size_t i = 0; i < flags.size(); ++i) {
    std::span<const Value>& source = flags[i] ? flagged : others;
    if (source.empty()) continue;
    values[i] = source.front();
    source = source.subspan(1);
  }
  return values;
}

Flags with_role(const std::vector<Role>& roles, Role role, bool wanted) {
  Flags flags;
  for (const Role each : roles) flags.push_back((each == role) == wanted);
  return flags;
}

std::vector<const ir::OpDef*> control_operations() {
  std::vector<const ir::OpDef*> all;
  for (const auto* forms : {&kScan, &kWhileLoop, &kCond}) {
    for (const ir::OpDef& op : *forms) all.push_back(&op);
  }
  return all;
}

}  // namespace adjoin::transforms
