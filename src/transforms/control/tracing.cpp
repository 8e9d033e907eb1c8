// The public loops and branches: tracing their functions into bodies, and checking what they give.

#include <algorithm>
#include <utility>

#include "adjoin/control.hpp"
#include "adjoin/functions.hpp"
#include "ir/open_subgraph.hpp"
#include "ops/operands.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin {
namespace {

using ops::reject;
using transforms::join;
using transforms::Loop;
using transforms::make_body;
using transforms::Role;
using Values = std::vector<Value>;

struct Input {
  TensorType type;
  bool is_weak = false;
};

std::vector<Input> inputs_like(const Values& values) {
  std::vector<Input> wanted;
  for (const Value& value : values) wanted.push_back({value.type(), value.is_weak()});
  return wanted;
}

/// A function's subgraph, and what it returned there.
struct Traced {
  Graph graph;
  Values outputs;

  /// The subgraph as a body. Its last inputs stand for `graph.captures()`.
  Graph body() {
    graph.set_outputs(outputs);
    return transforms::close(graph);
  }
};

Traced trace(const Graph& parent, const std::string& name, const std::vector<Input>& wanted,
             const Function& function) {
  const ir::OpenSubgraph open(parent, name);
  Graph graph = open.graph();
  Values inputs;
  for (const Input& input : wanted) {
    inputs.push_back(transforms::add_body_input(graph, input.type).with_weakness(input.is_weak));
  }
  Values outputs = function(inputs);
  graph.set_outputs(outputs);
  const Values own = graph.outputs();
  for (std::size_t i = 0; i < own.size(); ++i) {
    outputs[i] = own[i].with_weakness(outputs[i].is_weak());
  }
  return {graph, std::move(outputs)};
}

/// Gives two values that stand for each other one dtype, by converting weak ones.
void reconcile(Value& a, Value& b, const Value& subject, const std::string& expectation) {
  const DType dtype = ops::common_dtype(a, b);
  const std::string message =
      fmt::format("{}, got {} and {}", expectation, to_string(a.type()), to_string(b.type()));
  if (a.shape() != b.shape()) reject<ShapeError>(subject, "{}", message);
  const bool is_weak = a.is_weak() && b.is_weak();
  for (Value* value : {&a, &b}) {
    if (value->dtype() != dtype && !value->is_weak()) reject<DTypeError>(subject, "{}", message);
  }
  a = astype(a, dtype).with_weakness(is_weak);
  b = astype(b, dtype).with_weakness(is_weak);
}

/// Traces a step whose inputs and outputs start with the carry. If that changes the dtype of a weak
/// carry, it changes in `init` and the step is traced again.
Traced trace_step(const Graph& parent, const std::string& name, Values& init,
                  const std::vector<Input>& others, const Function& step) {
  for (;;) {
    Traced traced = trace(parent, name, join(inputs_like(init), others), step);
    bool is_settled = true;
    for (std::size_t i = 0; i < init.size(); ++i) {
      const DType traced_dtype = init[i].dtype();
      reconcile(init[i], traced.outputs[i], init[i],
                fmt::format("{}: expected a carry to have one type before and after a step", name));
      is_settled = is_settled && init[i].dtype() == traced_dtype;
    }
    if (is_settled) return traced;
  }
}

Values checked_carry(std::string_view operation, const Values& before, Values after) {
  if (after.size() != before.size()) {
    fail<ArgumentError>("{}: expected the step to give a carry of {} values, got {}", operation,
                        before.size(), after.size());
  }
  return after;
}

Value checked_predicate(std::string_view operation, const Value& predicate) {
  if (predicate.rank() != 0) {
    reject<ShapeError>(predicate, "{}: expected a scalar as the condition, got {}", operation,
                       to_string(predicate.type()));
  }
  return astype(predicate, DType::Bool);
}

Values as_weak_as(const Values& examples, Values values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = values[i].with_weakness(examples[i].is_weak());
  }
  return values;
}

int64_t length_of(const Values& xs, std::optional<int64_t> length) {
  if (length.value_or(0) < 0) {
    fail<ArgumentError>("scan: expected a length of 0 or more, got {}", *length);
  }
  for (const Value& x : xs) {
    if (x.rank() == 0) {
      reject<ShapeError>(x, "scan: expected an axis to scan along, got {}", to_string(x.type()));
    }
    if (length.value_or(x.extent(0)) != x.extent(0)) {
      reject<ShapeError>(x, "scan: expected a first axis of extent {}, got {}", *length,
                         to_string(x.type()));
    }
    length = x.extent(0);
  }
  if (!length) fail<ArgumentError>("scan: expected xs or a length, got neither");
  return *length;
}

/// The roles of `total` values: carries, then slices, and invariants for the rest.
std::vector<Role> roles(std::size_t carries, std::size_t slices, std::size_t invariants = 0) {
  return join(join(std::vector(carries, Role::Carry), std::vector(slices, Role::Slice)),
              std::vector(invariants, Role::Invariant));
}

/// A scan of `segments` checkpoints, each of which is `loop`. Slices are those of all the steps.
Values scan_of_checkpoints(const Graph& target, const Loop& loop, Values operands,
                           int64_t segments) {
  Values examples = operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (loop.inputs[i] != Role::Slice) continue;
    operands[i] =
        reshape(operands[i], ops::replace_axes(operands[i].shape(), 0, 1, {segments, loop.length}));
    examples[i] = operands[i][0];
  }
  const Function segment = checkpoint([&](const Values& inputs) {
    return transforms::apply_loop(inputs.front().graph(), loop, inputs);
  });
  Loop outer = loop;
  outer.body = make_body("segment", examples, [&](Graph&, const Values& x) { return segment(x); });
  outer.length = segments;
  Values results = transforms::apply_loop(target, outer, operands);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (loop.outputs[i] != Role::Slice) continue;
    results[i] =
        reshape(results[i], ops::replace_axes(results[i].shape(), 0, 2, {segments * loop.length}));
  }
  return results;
}

/// `loop` as checkpoints of `steps` steps each, and then a scan of the steps that are left.
Values apply_in_segments(const Graph& target, Loop loop, const Values& operands, int64_t steps) {
  const int64_t length = loop.length;
  if (steps > length) return transforms::apply_loop(target, loop, operands);
  const int64_t rest = length % steps;
  const auto part = [&](int64_t first, int64_t count) {
    const int64_t start = loop.is_reversed ? length - first - count : first;
    Values values = operands;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (loop.inputs[i] == Role::Slice) values[i] = values[i][Slice{start, start + count}];
    }
    return values;
  };
  loop.length = steps;
  Values early = scan_of_checkpoints(target, loop, part(0, length - rest), length / steps);
  if (rest == 0) return early;

  Values remaining = part(length - rest, rest);
  for (const auto [input, output] : loop.carries()) remaining[input] = early[output];
  loop.length = rest;
  Values late = transforms::apply_loop(target, loop, remaining);
  for (std::size_t i = 0; i < late.size(); ++i) {
    if (loop.outputs[i] != Role::Slice) continue;
    late[i] = loop.is_reversed ? concat({late[i], early[i]}) : concat({early[i], late[i]});
  }
  return late;
}

ScanResult trace_scan(const std::string& name, const ScanStep& step, Values init, const Values& xs,
                      const ScanOptions& options) {
  const Graph parent = ir::innermost_graph(name, join(init, xs));
  const int64_t length = length_of(xs, options.length);
  if (options.checkpoint_every.value_or(1) < 1) {
    fail<ArgumentError>("scan: expected a checkpoint_every of 1 or more, got {}",
                        *options.checkpoint_every);
  }
  std::vector<Input> slices = inputs_like(xs);
  for (Input& slice : slices) slice.type.shape.erase(slice.type.shape.begin());
  const auto count = std::ssize(init);
  Traced traced = trace_step(parent, name, init, slices, [&](const Values& inputs) {
    const Values carry(inputs.begin(), inputs.begin() + count);
    const ScanResult result = step(carry, {inputs.begin() + count, inputs.end()});
    return join(checked_carry(name, carry, result.carry), result.ys);
  });

  const Values captures = traced.graph.captures();
  const Loop loop{traced.body(), roles(count, xs.size(), captures.size()),
                  roles(count, traced.outputs.size() - count), length, options.reverse};
  const Values operands = join(join(init, xs), captures);
  const Values results = as_weak_as(
      traced.outputs, options.checkpoint_every
                          ? apply_in_segments(parent, loop, operands, *options.checkpoint_every)
                          : transforms::apply_loop(parent, loop, operands));
  return {{results.begin(), results.begin() + count}, {results.begin() + count, results.end()}};
}

// The loop's first carry is the condition, which each step computes for the next.
Values trace_while(const std::string& name, const std::function<Value(const Values&)>& condition,
                   const Function& step, Values init, const LoopOptions& options) {
  Graph parent = ir::innermost_graph(name, init);
  if (options.max_steps.value_or(0) < 0) {
    fail<ArgumentError>("{}: expected a max_steps of 0 or more, got {}", name, *options.max_steps);
  }
  Traced stepped = trace_step(parent, name, init, {}, [&](const Values& carry) {
    return checked_carry(name, carry, step(carry));
  });
  Traced tested = trace(parent, name, inputs_like(init), [&](const Values& carry) {
    return Values{checked_predicate(name, condition(carry))};
  });
  const Graph step_body = stepped.body();
  const Graph test_body = tested.body();
  const Values step_captures = stepped.graph.captures();
  const Values test_captures = tested.graph.captures();

  const Values carries = join(parent.call(test_body, join(init, test_captures)), init);
  const Values captures = join(step_captures, test_captures);
  const Values operands = join(carries, captures);
  const Graph body = make_body(name, operands, [&](Graph& graph, const Values& inputs) {
    const auto end_of_step = inputs.end() - std::ssize(test_captures);
    const Values next = graph.call(step_body, Values(inputs.begin() + 1, end_of_step));
    return join(graph.call(test_body, join(next, Values(end_of_step, inputs.end()))), next);
  });
  const Loop loop{.body = body,
                  .inputs = roles(carries.size(), 0, captures.size()),
                  .outputs = roles(carries.size(), 0),
                  .length = options.max_steps.value_or(Loop::kUnbounded),
                  .is_conditional = true};
  const Values results = transforms::apply_loop(parent, loop, operands);
  return as_weak_as(init, {results.begin() + 1, results.end()});
}

Values without_first(const Values& values) { return {values.begin() + 1, values.end()}; }

/// A step of a carry that starts with the index.
Values counted_step(const IndexedStep& step, const Values& carry) {
  const Values rest = without_first(carry);
  return join({carry.front() + 1}, checked_carry("fori_loop", rest, step(carry.front(), rest)));
}

void require_function(std::string_view operation, bool is_given) {
  if (!is_given) fail<ArgumentError>("{}: expected a function, got an empty one", operation);
}

}  // namespace

ScanResult scan(const ScanStep& step, const Values& init, const Values& xs,
                const ScanOptions& options) {
  require_function("scan", step != nullptr);
  return trace_scan("scan", step, init, xs, options);
}

Values while_loop(const std::function<Value(const Values&)>& condition, const Function& step,
                  const Values& init, const LoopOptions& options) {
  require_function("while_loop", condition != nullptr);
  return trace_while("while_loop", condition, step, init, options);
}

Values fori_loop(int64_t lower, int64_t upper, const IndexedStep& step, const Values& init) {
  require_function("fori_loop", step != nullptr);
  int64_t length = 0;
  if (upper > lower && __builtin_sub_overflow(upper, lower, &length)) {
    fail<ArgumentError>("fori_loop: there are too many steps from {} to {}", lower, upper);
  }
  const Value first =
      full(ir::innermost_graph("fori_loop", init), {}, lower, DType::I64).with_weakness(true);
  const auto counted = [&](const Values& carry, const Values&) {
    return ScanResult{counted_step(step, carry)};
  };
  return without_first(
      trace_scan("fori_loop", counted, join({first}, init), {}, {.length = length}).carry);
}

Values fori_loop(const Operand& lower, const Operand& upper, const IndexedStep& step,
                 const Values& init, const LoopOptions& options) {
  require_function("fori_loop", step != nullptr);
  const DType dtype = ops::common_dtype(lower, upper);
  const Values bounds = ops::align("fori_loop", lower, upper, dtype);
  if (!is_integer(dtype)) {
    reject<DTypeError>(bounds[0], "fori_loop: expected integer bounds, got {}", to_string(dtype));
  }
  if (bounds[0].rank() != 0) {
    reject<ShapeError>(bounds[0], "fori_loop: expected scalar bounds, got {}",
                       to_string(bounds[0].type()));
  }
  const Value first = bounds[0].with_weakness(ops::meet_weakly(lower, upper));
  return without_first(trace_while(
      "fori_loop", [&](const Values& carry) { return carry.front() < bounds[1]; },
      [&](const Values& carry) { return counted_step(step, carry); }, join({first}, init),
      options));
}

Values cond(const Value& predicate, const Function& if_true, const Function& if_false,
            const Values& operands) {
  const Graph parent = ir::innermost_graph("cond", join({predicate}, operands));
  const Value chooser = checked_predicate("cond", predicate);
  Traced taken = trace(parent, "if_true", inputs_like(operands), if_true);
  Traced other = trace(parent, "if_false", inputs_like(operands), if_false);
  if (taken.outputs.size() != other.outputs.size()) {
    reject<ArgumentError>(predicate,
                          "cond: expected both branches to give as many values, got {} and {}",
                          taken.outputs.size(), other.outputs.size());
  }
  for (std::size_t i = 0; i < taken.outputs.size(); ++i) {
    reconcile(taken.outputs[i], other.outputs[i], predicate,
              "cond: expected both branches to give the same types");
  }

  // Each body takes the captures of both branches. One that they share is one operand.
  Values all = join({chooser}, operands);
  const auto positions_of = [&](const Traced& branch) {
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < operands.size(); ++i) positions.push_back(i + 1);
    for (const Value& capture : branch.graph.captures()) {
      const auto is_same = [&](const Value& known) { return known.is(capture); };
      positions.push_back(std::ranges::find_if(all, is_same) - all.begin());
      if (positions.back() == all.size()) all.push_back(capture);
    }
    return positions;
  };
  const auto body_of = [&](Traced& branch, const std::vector<std::size_t>& positions) {
    return make_body(branch.graph.name(), all, [&](Graph& body, const Values& inputs) {
      Values arguments;
      for (const std::size_t position : positions) arguments.push_back(inputs[position]);
      return body.call(branch.body(), arguments);
    });
  };
  const std::vector<std::size_t> of_taken = positions_of(taken);
  const std::vector<std::size_t> of_other = positions_of(other);
  return as_weak_as(
      taken.outputs,
      transforms::apply_cond(parent, {body_of(other, of_other), body_of(taken, of_taken)}, all));
}

}  // namespace adjoin
