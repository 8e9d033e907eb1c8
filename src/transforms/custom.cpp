// Functions with derivatives of the user's own. A rule is traced with its function, so a graph
// holds no code of the user's. A rule that calls its own function would never end, so that inner
// call gets no rule, only the outer call's `id`; it is given the rule when the rule is applied.
// `custom_vjp` is a rule whose tangents come from an operation that has only a transpose.

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>

#include "adjoin/functions.hpp"
#include "ir/rewrite.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"
#include "transforms/bodies.hpp"
#include "transforms/calls.hpp"
#include "transforms/node_values.hpp"
#include "transforms/tracing.hpp"

namespace adjoin {
namespace transforms {
namespace {

using std::int64_t;
using Values = std::vector<Value>;
using ValueSpan = std::span<const Value>;
using Types = std::vector<TensorType>;

/// How deep the tracing of rules nests, when each calls a custom function that is new.
constexpr std::size_t kMostNestedRules = 5;

// custom_call
//
// Operands: the `arguments`, the captures of `body`, and those of `rule`. The rule's inputs are the
// arguments, their tangents and its captures. `body` is batched at once, and `rule` only when it is
// applied: by each of `batch_sizes` in turn, where bit i of `batched` says for each operand whether
// the i-th batch has it.

constexpr std::string_view kCustomCallName = "custom_call";

bool has_rule(const ir::Attributes& attributes) {
  return std::ranges::count(attributes.entries(), "rule", &ir::Attributes::Entry::first) > 0;
}

/// Gives the rule of a call to the calls of the same function within it.
class Resolver {
 public:
  explicit Resolver(const ir::Attributes& outer)
      : rule_(outer.graph("rule")), id_(outer.integer("id")) {}

  /// The last `capture_count` inputs of `graph` are the rule's captures.
  Graph resolve(const Graph& graph, std::size_t capture_count) const {
    Graph target = ir::with_leaves_of(graph);
    const Values leaves = target.inputs();
    const auto link = [&](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
      const bool is_same = call.op.name == kCustomCallName && call.attributes.integer("id") == id_;
      if (is_same && has_rule(call.attributes)) return std::nullopt;
      if (is_same) {
        return ir::apply_in(target, call.op,
                            joined(call.operands, ValueSpan(leaves).last(capture_count)),
                            call.attributes.with("rule", rule_));
      }
      // Captures cannot reach into the bodies that other nodes hold.
      if (capture_count > 0) return std::nullopt;
      return ir::apply_in(target, call.op, call.operands, resolve_within(call.attributes));
    };
    target.set_outputs(ir::replay(target, graph, leaves, link));
    return target;
  }

 private:
  ir::Attributes resolve_within(const ir::Attributes& attributes) const {
    ir::Attributes resolved = attributes;
    for (const auto& [name, attribute] : attributes.entries()) {
      if (const Graph* const body = std::get_if<Graph>(&attribute)) {
        resolved = resolved.with(name, resolve(*body, 0));
      }
    }
    return resolved;
  }

  Graph rule_;
  int64_t id_;
};

std::vector<int64_t> batch_bits(const ir::Call& call) {
  std::vector<int64_t> bits = call.attributes.integers("batched");
  bits.resize(call.operands.size(), 0);
  return bits;
}

/// The rule for the call's operands as they are now.
Graph rule_of(const ir::Call& call, std::size_t argument_count, std::size_t capture_count) {
  Graph rule = Resolver(call.attributes).resolve(call.attributes.graph("rule"), capture_count);
  const std::vector<int64_t> all = batch_bits(call);
  const std::span<const int64_t> bits(all);
  const std::vector<int64_t>& sizes = call.attributes.integers("batch_sizes");
  for (std::size_t level = 0; level < sizes.size(); ++level) {
    Flags is_batched;
    for (const auto part :
         {bits.first(argument_count), bits.first(argument_count), bits.last(capture_count)}) {
      for (const int64_t each : part) is_batched.push_back((each >> level & 1) != 0);
    }
    rule = batch_of_body(rule, is_batched, sizes[level], Flags(rule.outputs().size(), true)).body;
  }
  return rule;
}

Values custom_call_jvp(const ir::Call& call, ValueSpan tangents) {
  const Value& subject = call.operands[0];
  if (!has_rule(call.attributes)) {
    ops::reject<UnsupportedError>(
        subject,
        "cannot differentiate a custom rule again: it calls new custom functions more than "
        "{} deep, or captures values and calls its own function from a loop or another rule",
        kMostNestedRules);
  }
  const auto count = static_cast<std::size_t>(call.attributes.integer("arguments"));
  const std::size_t body_inputs = ir::input_count(call.attributes.graph("body"));
  if (!are_all_null(tangents.first(body_inputs).subspan(count))) {
    ops::reject<UnsupportedError>(subject,
                                  "cannot differentiate a function with a custom rule in a value "
                                  "that it captures: pass the value as an argument");
  }
  Values inputs(call.operands.begin(), call.operands.begin() + static_cast<std::ptrdiff_t>(count));
  for (std::size_t i = 0; i < count; ++i) {
    inputs.push_back(ops::or_zeros(tangents[i], call.operands[i]));
  }
  const ValueSpan captures = call.operands.subspan(body_inputs);
  Values results =
      subject.graph().call(rule_of(call, count, captures.size()), joined(inputs, captures));
  const bool is_constant = are_all_null(tangents.first(count));
  for (std::size_t i = results.size() / 2; i < results.size(); ++i) {
    if (is_constant || !is_inexact(results[i].dtype())) results[i] = Value();
  }
  return results;
}

ir::Batched custom_call_batch(const ir::Call& call, const Flags& is_batched, int64_t size) {
  std::vector<int64_t> sizes = call.attributes.integers("batch_sizes");
  if (sizes.size() == std::numeric_limits<int64_t>::digits) {
    fail<UnsupportedError>("cannot vmap a custom rule more than {} times", sizes.size());
  }
  std::vector<int64_t> bits = batch_bits(call);
  for (std::size_t i = 0; i < bits.size(); ++i) {
    if (is_batched[i]) bits[i] |= int64_t{1} << sizes.size();
  }
  sizes.push_back(size);

  const Graph& body = call.attributes.graph("body");
  Flags inputs = is_batched;
  inputs.resize(ir::input_count(body));
  const Graph batched = batch_of_body(body, inputs, size, Flags(body.outputs().size(), true)).body;
  return ops::all_batched(ir::apply_all(
      call.op, call.operands,
      call.attributes.with("body", batched).with("batch_sizes", sizes).with("batched", bits)));
}

constexpr ir::OpDef kCustomCall{.name = kCustomCallName,
                                .infer = infer_body_call,
                                .decompose = inline_body,
                                .batch = custom_call_batch,
                                .joint_jvp = custom_call_jvp};

constexpr ir::OpDef kEffectfulCustomCall = effectful(kCustomCall);

// custom_tangents
//
// Operands: a tangent for each output of `backward`, then its captures. Results: a tangent for each
// of its other inputs, the cotangents.

std::size_t cotangent_count(const Graph& backward, std::size_t operand_count) {
  return ir::input_count(backward) + backward.outputs().size() - operand_count;
}

Types infer_custom_tangents(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                            const ir::Attributes& attributes) {
  const Graph& backward = attributes.graph("backward");
  Types types;
  for (const Value& input : backward.inputs()) types.push_back(input.type());
  types.resize(cotangent_count(backward, operands.size()));
  return types;
}

/// The compiler asks for this only if the tangents are needed.
Values refuse_forward_mode(const ir::Call& call) {
  ops::reject<UnsupportedError>(call.operands[0],
                                "cannot differentiate a custom_vjp function in forward mode: give "
                                "it a rule with custom_jvp instead");
}

Values custom_tangents_transpose(const ir::Call& call, std::span<const TensorType> /*types*/,
                                 ValueSpan cotangents) {
  const Graph& backward = call.attributes.graph("backward");
  Graph graph = graph_of_cotangents(cotangents);
  const Values inputs = backward.inputs();
  Values arguments(cotangents.begin(), cotangents.end());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i]) arguments[i] = full(graph, inputs[i].shape(), 0, inputs[i].dtype());
  }
  Values shares =
      graph.call(backward, joined(arguments, call.operands.subspan(backward.outputs().size())));
  shares.resize(call.operands.size());
  return shares;
}

/// A shared tangent is repeated, so that its cotangent is the sum over the batch.
ir::Batched custom_tangents_batch(const ir::Call& call, const Flags& is_batched, int64_t size) {
  const Graph& backward = call.attributes.graph("backward");
  const Flags all_tangents(backward.outputs().size(), true);
  Values operands(call.operands.begin(), call.operands.end());
  Flags inputs(cotangent_count(backward, operands.size()), true);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i >= all_tangents.size()) {
      inputs.push_back(is_batched[i]);
    } else if (!is_batched[i]) {
      operands[i] = ops::repeat_for_batch(operands[i], size);
    }
  }
  const Graph batched = batch_of_body(backward, inputs, size, all_tangents).body;
  return ops::all_batched(ir::apply_all(call.op, operands, {{"backward", batched}}));
}

constexpr ir::OpDef kCustomTangents{.name = "custom_tangents",
                                    .infer = infer_custom_tangents,
                                    .transpose = custom_tangents_transpose,
                                    .decompose = refuse_forward_mode,
                                    .batch = custom_tangents_batch};

// Tracing

struct Definition {
  std::string_view transform;
  Function function;
  /// (arguments, their tangents, values like the results) to the results and their tangents.
  std::function<Values(const Values&, const Values&, const Values&)> rule;
};

/// Lists a call, on this thread, for as long as its rule is being traced.
class OpenRule {
 public:
  OpenRule(const Definition& definition, Types types)
      : definition_(&definition), types_(std::move(types)) {
    open().push_back(this);
  }
  OpenRule(const OpenRule&) = delete;
  OpenRule& operator=(const OpenRule&) = delete;
  ~OpenRule() { open().pop_back(); }

  int64_t id() const { return id_; }
  static std::size_t depth() { return open().size(); }

  /// The id of the open call of `definition` with arguments of these types, or 0.
  static int64_t find(const Definition& definition, const Types& types) {
    for (const OpenRule* rule : open()) {
      if (rule->definition_ == &definition && rule->types_ == types) return rule->id_;
    }
    return 0;
  }

 private:
  static std::vector<const OpenRule*>& open() {
    thread_local std::vector<const OpenRule*> rules;
    return rules;
  }

  const Definition* definition_;
  Types types_;
  int64_t id_ = new_custom_call_id();
};

Traced trace_rule(const Definition& definition, const Values& arguments, const Values& results) {
  const auto checked_rule = [&](const Values& inputs) {
    const auto middle = inputs.begin() + std::ssize(arguments);
    return conformed(definition.transform, "result",
                     definition.rule({inputs.begin(), middle}, {middle, inputs.end()}, results),
                     joined(results, results));
  };
  return trace_call(definition.transform, checked_rule, joined(arguments, arguments));
}

Values call_custom(const Definition& definition, const Values& arguments) {
  const Traced traced = trace_call(definition.transform, definition.function, arguments);
  Types types;
  for (const Value& argument : arguments) types.push_back(argument.type());
  const int64_t outer = OpenRule::find(definition, types);

  Values operands = joined(arguments, traced.captures);
  ir::Attributes attributes{{"body", traced.body},
                            {"arguments", int64_t{std::ssize(arguments)}},
                            {"id", outer},
                            {"batch_sizes", std::vector<int64_t>()},
                            {"batched", std::vector<int64_t>()}};
  if (outer == 0 && OpenRule::depth() < kMostNestedRules) {
    const OpenRule open(definition, std::move(types));
    const Traced rule = trace_rule(definition, arguments, traced.body.outputs());
    operands = joined(operands, rule.captures);
    attributes = attributes.with("id", open.id()).with("rule", rule.body);
  }
  const ir::OpDef& op = has_any_effect(traced.body) ? kEffectfulCustomCall : kCustomCall;
  return traced.as_results(ir::apply_in(traced.caller, op, operands, std::move(attributes)));
}

Function as_function(Definition definition) {
  // Its address tells one custom function from another, however often each is copied.
  return [shared = std::make_shared<const Definition>(std::move(definition))](
             const Values& arguments) { return call_custom(*shared, arguments); };
}

Values rule_from_vjp(const Function& forward, const Function& backward, const Values& arguments,
                     const Values& tangents, const Values& examples) {
  Values results = forward(arguments);
  const auto middle = results.begin() + std::min(std::ssize(results), std::ssize(examples));
  const Values residuals(middle, results.end());
  results = conformed("custom_vjp", "result", {results.begin(), middle}, examples);

  const auto pull_back = [&](const Values& cotangents) {
    Values shares = backward(joined(residuals, cotangents));
    for (std::size_t i = 0; i < std::min(shares.size(), arguments.size()); ++i) {
      if (!shares[i] || !is_inexact(arguments[i].dtype())) shares[i] = zeros_like(arguments[i]);
    }
    return conformed("custom_vjp", "cotangent", std::move(shares), arguments);
  };
  const Traced traced = trace_call("custom_vjp", pull_back, results);
  return joined(results, ir::apply_all(kCustomTangents, joined(tangents, traced.captures),
                                       {{"backward", traced.body}}));
}

}  // namespace

const ir::OpDef& pure_custom_call() { return kCustomCall; }

std::vector<const ir::OpDef*> custom_operations() {
  return {&kCustomCall, &kEffectfulCustomCall, &kCustomTangents};
}

int64_t new_custom_call_id() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

}  // namespace transforms

Function custom_jvp(Function function, Function rule) {
  using transforms::Values;
  const auto apply = [rule = std::move(rule)](const Values& arguments, const Values& tangents,
                                              const Values& /*examples*/) {
    return rule(transforms::joined(arguments, tangents));
  };
  return transforms::as_function({"custom_jvp", std::move(function), apply});
}

Function custom_vjp(Function function, Function forward, Function backward) {
  return transforms::as_function(
      {"custom_vjp", std::move(function),
       std::bind_front(transforms::rule_from_vjp, std::move(forward), std::move(backward))});
}

}  // namespace adjoin
