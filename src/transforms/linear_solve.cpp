// A linear solve holds four bodies, which all take the node's operands: b, then what any of them
// captured. `body` gives the results. A tangent is a node whose `body` is `again`, and a
// cotangent one in which `again` and `transposed` have changed places. `multiply` is transposed
// only when a cotangent is differentiated; until then `is_transposed` records that it should be.
#include "transforms/linear_solve.hpp"

#include <algorithm>
#include <array>

#include "ir/open_subgraph.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"
#include "transforms/bodies.hpp"
#include "transforms/calls.hpp"
#include "transforms/control/nodes.hpp"
#include "transforms/forward.hpp"
#include "transforms/node_values.hpp"
#include "transforms/tracing.hpp"

namespace adjoin::transforms {
namespace {

using std::int64_t;
using Values = std::vector<Value>;
using ValueSpan = std::span<const Value>;

constexpr std::array<std::string_view, 4> kBodies = {"body", "again", "transposed", "multiply"};

Values with_first(const Value& first, ValueSpan operands) {
  return joined({&first, 1}, operands.subspan(1));
}

/// The transpose in its first input of a body that is linear in it. It goes through the derivative,
/// so the body may be written in any operations that have one.
Graph transposed_product(const Graph& multiply) {
  const Values inputs = multiply.inputs();
  return make_body(multiply.name(), inputs, [&](Graph& body, const Values& given) {
    const auto product = [&](const Value& x) {
      return x.graph().call(multiply, with_first(x, given));
    };
    return vjp(product, {full(body, given[0].shape(), 0, given[0].dtype())}).derivative({given[0]});
  });
}

/// dA x, or a symbolic zero.
Value product_tangent(const ir::Call& call, const Value& x, ValueSpan tangents) {
  const Duals leaves{with_first(x, call.operands), with_first(Value(), tangents)};
  if (are_all_null(leaves.tangents)) return {};
  Graph multiply = without_effects(call.attributes.graph("multiply"));
  if (call.attributes.integer("is_transposed") != 0) multiply = transposed_product(multiply);
  return push_forward(x.graph(), multiply, leaves, 1).tangents[0];
}

Values solve_jvp(const ir::Call& call, ValueSpan results, ValueSpan tangents) {
  Values answer(results.size());
  const Value residual =
      ops::subtract_tangents(tangents[0], product_tangent(call, results[0], tangents));
  if (residual) {
    answer[0] = ir::apply(call.op, with_first(residual, call.operands),
                          call.attributes.with("body", call.attributes.graph("again")));
  }
  return answer;
}

Values solve_transpose(const ir::Call& call, std::span<const TensorType> /*types*/,
                       ValueSpan cotangents) {
  if (!std::ranges::all_of(call.operands.subspan(1), [](const Value& x) { return bool(x); })) {
    fail<UnsupportedError>("cannot transpose a linear solve in anything but its right-hand side");
  }
  Values shares(call.operands.size());
  if (!cotangents[0]) return shares;
  const ir::Attributes& given = call.attributes;
  shares[0] = ir::apply(call.op, with_first(cotangents[0], call.operands),
                        {{"body", given.graph("transposed")},
                         {"again", given.graph("transposed")},
                         {"transposed", given.graph("again")},
                         {"multiply", given.graph("multiply")},
                         {"is_transposed", 1 - given.integer("is_transposed")}});
  return shares;
}

/// The batch is one larger system, with a right-hand side for each member.
ir::Batched solve_batch(const ir::Call& call, const Flags& is_batched, int64_t size) {
  const Value& b = call.operands[0];
  Flags inputs = is_batched;
  inputs[0] = true;
  ir::Attributes attributes = call.attributes;
  for (const std::string_view name : kBodies) {
    const Graph& body = call.attributes.graph(name);
    const Flags outputs(body.outputs().size(), true);
    attributes = attributes.with(name, batch_of_body(body, inputs, size, outputs).body);
  }
  return ops::all_batched(ir::apply_all(
      call.op, with_first(is_batched[0] ? b : ops::repeat_for_batch(b, size), call.operands),
      attributes));
}

constexpr ir::OpDef kLinearSolve{.name = "linear_solve",
                                 .infer = infer_body_call,
                                 .jvp = solve_jvp,
                                 .transpose = solve_transpose,
                                 .decompose = inline_body,
                                 .batch = solve_batch};

std::size_t position_of(const Value& value, const Values& captures) {
  return std::ranges::find_if(captures, [&](const Value& other) { return other.is(value); }) -
         captures.begin();
}

/// `traced` as a body that takes b and all of `captures`, and gives its first `count` results.
Graph widened(const Traced& traced, const Value& b, const Values& captures, std::size_t count) {
  const auto define = [&](Graph& body, const Values& inputs) {
    Values arguments = {inputs[0]};
    for (const Value& capture : traced.captures) {
      arguments.push_back(inputs[1 + position_of(capture, captures)]);
    }
    Values results = body.call(traced.body, arguments);
    results.resize(count);
    return results;
  };
  return make_body(traced.body.name(), joined({&b, 1}, captures), define);
}

}  // namespace

Values linear_solve(std::string_view operation, const LinearSystem& system, const Value& b) {
  const Value right = b.with_weakness(false);
  Values captures;
  const auto trace = [&](const auto& function) {
    const auto checked = [&](const Value& argument) {
      Values results{function(argument)};
      ensure(!results.empty(), "a solver gives a solution");
      results[0] = conformed(operation, "result", {results[0]}, {&right, 1})[0];
      return results;
    };
    Traced traced = trace_call(operation, checked, {right});
    for (const Value& capture : traced.captures) {
      if (position_of(capture, captures) == captures.size()) captures.push_back(capture);
    }
    return traced;
  };
  const Traced multiply = trace(system.multiply);
  const Traced solve = trace(system.solve);
  const Traced again = system.solve_tangent ? trace(system.solve_tangent) : solve;
  const Traced transposed = system.solve_transposed ? trace(system.solve_transposed) : again;
  return ir::apply_in(solve.caller, kLinearSolve, joined({&right, 1}, captures),
                      {{"body", widened(solve, right, captures, solve.is_weak.size())},
                       {"again", widened(again, right, captures, 1)},
                       {"transposed", widened(transposed, right, captures, 1)},
                       {"multiply", widened(multiply, right, captures, 1)},
                       {"is_transposed", int64_t{0}}});
}

std::vector<const ir::OpDef*> linear_solve_operations() { return {&kLinearSolve}; }

}  // namespace adjoin::transforms
