// Derivatives and batching of functions: each traces, transforms the body, and calls that.
#include "adjoin/functions.hpp"

#include <algorithm>

#include "adjoin/transforms.hpp"
#include "ir/open_subgraph.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"
#include "transforms/batch.hpp"
#include "transforms/bodies.hpp"
#include "transforms/forward.hpp"
#include "transforms/tracing.hpp"

namespace adjoin {
namespace {

using std::int64_t;
using transforms::conformed;
using transforms::Flags;
using transforms::joined;
using transforms::Traced;
using Values = std::vector<Value>;

Values first_of(const Values& values, std::size_t count) {
  return {values.begin(), values.begin() + static_cast<std::ptrdiff_t>(count)};
}

Values last_of(const Values& values, std::size_t count) {
  return {values.end() - static_cast<std::ptrdiff_t>(count), values.end()};
}

/// `total` flags, of which the last `count` are set.
Flags last_flags(std::size_t total, std::size_t count) {
  Flags flags(total - count, false);
  flags.resize(total, true);
  return flags;
}

void require_floats(std::string_view transform, std::string_view role, const Values& values,
                    bool (*is_accepted)(DType) = is_float) {
  for (const Value& value : values) {
    if (is_accepted(value.dtype())) continue;
    fail<DTypeError>("{}: expected floats {}, got {}", transform, role, to_string(value.type()));
  }
}

Traced trace_at(std::string_view transform, const Function& function, const Values& primals) {
  require_floats(transform, "to differentiate in", primals, is_inexact);
  return transforms::trace_call(transform, function, primals);
}

/// How many of the results are not auxiliary.
std::size_t value_count(std::string_view transform, const Traced& traced, std::size_t aux_count) {
  if (aux_count >= traced.is_weak.size()) {
    fail<ArgumentError>("{}: expected a result besides {} auxiliary ones, got {} results",
                        transform, aux_count, traced.is_weak.size());
  }
  return traced.is_weak.size() - aux_count;
}

/// The type of the one result that is not auxiliary, a scalar.
DType loss_dtype(std::string_view transform, const Traced& traced, std::size_t aux_count) {
  if (const std::size_t count = value_count(transform, traced, aux_count); count != 1) {
    fail<ShapeError>("{}: expected the function to return a scalar, got {} values", transform,
                     count);
  }
  const Value loss = traced.body.outputs()[0];
  if (loss.rank() != 0) {
    fail<ShapeError>("{}: expected the result to be a scalar, got {}", transform,
                     to_string(loss.type()));
  }
  require_floats(transform, "as the result", {loss});
  return loss.dtype();
}

std::vector<Variable> first_inputs(const Graph& body, std::size_t count) {
  const Values inputs = first_of(body.inputs(), count);
  return {inputs.begin(), inputs.end()};
}

/// Inputs: the body's, then tangents of the first `varied`. Outputs: the body's, then tangents of
/// the first `differentiated`.
Graph with_tangents(const Graph& body, std::size_t varied, std::size_t differentiated) {
  Graph target(body.name());
  const transforms::Duals inputs = transforms::add_dual_inputs(target, body, Flags(varied, true));
  const transforms::Duals duals = transforms::push_forward(target, body, inputs, differentiated);
  Values outputs = duals.primals;
  for (std::size_t i = 0; i < differentiated; ++i) {
    outputs.push_back(ops::or_zeros(duals.tangents[i], duals.primals[i]));
  }
  target.set_outputs(std::move(outputs));
  return target;
}

ValuesAndTangents push(std::string_view transform, const Function& function, const Values& primals,
                       const Values& tangents, std::size_t aux_count) {
  Traced traced = trace_at(transform, function, primals);
  const std::size_t count = value_count(transform, traced, aux_count);
  const Values arguments =
      joined(joined(primals, traced.captures), conformed(transform, "tangent", tangents, primals));
  const Values results = ir::innermost_graph(transform, arguments)
                             .call(with_tangents(traced.body, primals.size(), count), arguments);
  return {traced.as_results(first_of(results, count + aux_count)),
          traced.as_results(last_of(results, count))};
}

Linearization split_at(std::string_view transform, const Function& function, const Values& primals,
                       std::size_t aux_count) {
  Traced traced = trace_at(transform, function, primals);
  const std::size_t count = value_count(transform, traced, aux_count);
  const Graph both = with_tangents(traced.body, primals.size(), count);
  const Flags is_tangent = last_flags((2 * count) + aux_count, count);
  const transforms::SplitBody split =
      transforms::split_body(both, last_flags(ir::input_count(both), primals.size()), is_tangent);
  if (split.is_linear != is_tangent) {
    fail<ArgumentError>("{}: the results of a custom rule must not depend on tangents", transform);
  }
  const Values known = traced.caller.call(split.known, joined(primals, traced.captures));
  return {traced.as_results(first_of(known, count + aux_count)),
          {split.linear, last_of(known, known.size() - count - aux_count)}};
}

Linearization pull(std::string_view transform, const Function& function, const Values& primals,
                   std::size_t aux_count) {
  Linearization result = split_at(transform, function, primals, aux_count);
  Graph& graph = result.derivative.graph;
  const Flags is_linear = last_flags(ir::input_count(graph), primals.size());
  const Flags has_cotangent(graph.outputs().size(), true);
  graph = transforms::transpose_of_body(graph, is_linear, has_cotangent, is_linear).body;
  return result;
}

/// A transform of a function of all its arguments: (function, primals, how many are auxiliary).
using Derivative = Values (*)(const Function&, const Values&, std::size_t);

/// `derivative` of `function`, as a function of the chosen arguments with the others fixed.
Function in_chosen_arguments(std::string_view transform, Derivative derivative, Function function,
                             DerivativeOptions options) {
  return
      [=, function = std::move(function), options = std::move(options)](const Values& arguments) {
        const std::vector<std::size_t>& chosen = options.argnums;
        // All are captured first, so that the derivative is added to the innermost graph among
        // them.
        const Values all = ir::brought_together(transform, arguments);
        Values primals;
        for (const std::size_t position : chosen) {
          if (position >= all.size() || std::count(chosen.begin(), chosen.end(), position) > 1) {
            fail<ArgumentError>("{}: expected distinct argnums within the {} arguments, got {}",
                                transform, all.size(), position);
          }
          primals.push_back(all[position]);
        }
        const auto of_chosen = [&](const Values& point) {
          Values replaced = all;
          for (std::size_t i = 0; i < chosen.size(); ++i) replaced[chosen[i]] = point[i];
          return function(replaced);
        };
        return derivative(of_chosen, primals, options.aux_count);
      };
}

Values loss_and_gradients(const Function& function, const Values& primals, std::size_t aux_count) {
  Traced traced = trace_at("grad", function, primals);
  Values arguments = joined(primals, traced.captures);
  arguments.push_back(full(traced.caller, {}, 1, loss_dtype("grad", traced, aux_count)));
  const Graph graph = grad_with_loss(traced.body, first_inputs(traced.body, primals.size()));
  Values results = traced.as_results(traced.caller.call(graph, arguments));
  std::rotate(results.begin() + 1, results.end() - std::ssize(primals), results.end());
  return results;
}

Values gradients(const Function& function, const Values& primals, std::size_t aux_count) {
  return last_of(loss_and_gradients(function, primals, aux_count), primals.size() + aux_count);
}

// Jacobians

/// A batch of directions, one for each element of `examples`, in which that element alone is 1.
Values standard_basis(const Values& examples) {
  int64_t total = 0;
  for (const Value& example : examples) total += example.size();
  Values basis;
  int64_t start = 0;
  for (const Value& example : examples) {
    const Graph graph = example.graph();
    const Value is_one =
        equal(expand_dims(arange(graph, total), 1), arange(graph, example.size()) + start);
    basis.push_back(reshape(astype(is_one, example.dtype()), ops::prepend(total, example.shape())));
    start += example.size();
  }
  return basis;
}

/// The rows of `batch` that answer to the directions of `examples[position]`.
Value rows_for(const Value& batch, const Values& examples, std::size_t position) {
  int64_t start = 0;
  for (std::size_t i = 0; i < position; ++i) start += examples[i].size();
  return batch[Slice{start, start + examples[position].size()}];
}

Value as_jacobian(const Value& block, Shape result, const Shape& argument) {
  result.insert(result.end(), argument.begin(), argument.end());
  return reshape(block, std::move(result));
}

Values forward_jacobians(const Function& function, const Values& primals, std::size_t aux_count) {
  require_floats("jacfwd", "to differentiate in", primals);
  const auto along = [&](const Values& tangents) {
    const ValuesAndTangents duals = push("jacfwd", function, primals, tangents, aux_count);
    return joined(duals.tangents, last_of(duals.values, aux_count));
  };
  // The batch axes of the results depend on their number, so the function is traced first.
  Traced traced = transforms::trace_call("jacfwd", along, primals);
  const std::size_t count = traced.is_weak.size() - aux_count;
  BatchAxes out_axes(count, 0);
  out_axes.resize(count + aux_count);
  const auto call = [&](const Values& tangents) {
    return tangents[0].graph().call(traced.body, joined(tangents, traced.captures));
  };
  const Values batches = vmap(call, {.out_axes = out_axes})(standard_basis(primals));

  Values jacobians;
  for (const Value& batch : first_of(batches, count)) {
    const Shape shape(batch.shape().begin() + 1, batch.shape().end());
    for (std::size_t i = 0; i < primals.size(); ++i) {
      const Value columns = ops::with_axis_moved(rows_for(batch, primals, i), 0, batch.rank() - 1);
      jacobians.push_back(as_jacobian(columns, shape, primals[i].shape()));
    }
  }
  return joined(jacobians, last_of(traced.as_results(batches), aux_count));
}

Values reverse_jacobians(const Function& function, const Values& primals, std::size_t aux_count) {
  const auto [results, derivative] = pull("jacrev", function, primals, aux_count);
  const Values values = first_of(results, results.size() - aux_count);
  require_floats("jacrev", "as results", values);
  const Values batches = vmap(derivative)(standard_basis(values));

  Values jacobians;
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t j = 0; j < primals.size(); ++j) {
      jacobians.push_back(
          as_jacobian(rows_for(batches[j], values, i), values[i].shape(), primals[j].shape()));
    }
  }
  return joined(jacobians, last_of(results, aux_count));
}

// vmap

BatchAxes axes_for(std::string_view name, const BatchAxes& axes, std::size_t count) {
  if (axes.empty()) return BatchAxes(count, 0);
  if (axes.size() != count) {
    fail<ArgumentError>("vmap: expected {} for {} values, got {}", name, count, axes.size());
  }
  return axes;
}

/// The extent that the batched `values`, and `size` if it is given, agree on.
int64_t batch_size(const ir::Batched& values, std::optional<int64_t> size) {
  if (size && *size < 0)
    fail<ShapeError>("vmap: expected a size that is not negative, got {}", *size);
  for (std::size_t i = 0; i < values.values.size(); ++i) {
    if (!values.is_batched[i]) continue;
    const int64_t extent = values.values[i].extent(0);
    if (size.value_or(extent) != extent) {
      ops::reject<ShapeError>(
          values.values[i],
          "vmap: expected batch axes of one extent, got {} and then {} in value {}", *size, extent,
          i);
    }
    size = extent;
  }
  if (!size)
    fail<ArgumentError>("vmap: expected an argument with a batch axis, or the batch's size");
  return *size;
}

Values map_over_batch(const Function& function, const BatchOptions& options,
                      const Values& arguments) {
  const BatchAxes in_axes = axes_for("in_axes", options.in_axes, arguments.size());
  ir::Batched leaves{.values = ir::brought_together("vmap", arguments)};
  std::vector<TensorType> types;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    Value& leaf = leaves.values[i];
    leaves.is_batched.push_back(in_axes[i].has_value());
    if (const std::optional<int64_t> axis = in_axes[i]) {
      leaf = ops::with_axis_moved(leaf, ops::resolve_axis("vmap", leaf, *axis, leaf.rank()), 0);
    }
    types.push_back(
        {{leaf.shape().begin() + (in_axes[i] ? 1 : 0), leaf.shape().end()}, leaf.dtype()});
  }
  const int64_t size = batch_size(leaves, options.size);

  const Traced traced = transforms::trace_call("vmap", function, arguments, types);
  leaves.values = joined(leaves.values, traced.captures);
  leaves.is_batched.resize(leaves.values.size(), false);
  auto [results, is_batched] = transforms::batch(traced.caller, traced.body, leaves, size);

  const BatchAxes out_axes = axes_for("out_axes", options.out_axes, results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (const std::optional<int64_t> axis = out_axes[i]) {
      const Value all = is_batched[i] ? results[i] : ops::repeat_for_batch(results[i], size);
      results[i] = ops::with_axis_moved(all, 0, ops::resolve_axis("vmap", all, *axis, all.rank()));
    } else if (is_batched[i]) {
      fail<ArgumentError>("vmap: result {} varies over the batch, but out_axes gives it no axis",
                          i);
    }
  }
  return traced.as_results(std::move(results));
}

}  // namespace

Function grad(Function function, DerivativeOptions options) {
  return in_chosen_arguments("grad", gradients, std::move(function), std::move(options));
}

Function value_and_grad(Function function, DerivativeOptions options) {
  return in_chosen_arguments("grad", loss_and_gradients, std::move(function), std::move(options));
}

Function jacfwd(Function function, DerivativeOptions options) {
  return in_chosen_arguments("jacfwd", forward_jacobians, std::move(function), std::move(options));
}

Function jacrev(Function function, DerivativeOptions options) {
  return in_chosen_arguments("jacrev", reverse_jacobians, std::move(function), std::move(options));
}

Function hessian(Function function, const DerivativeOptions& options) {
  return jacfwd(jacrev(std::move(function), options), options);
}

ValuesAndTangents jvp(const Function& function, const Values& primals, const Values& tangents,
                      std::size_t aux_count) {
  return push("jvp", function, primals, tangents, aux_count);
}

Values hvp(const Function& function, const Values& primals, const Values& tangents) {
  const auto gradient = [&](const Values& point) { return gradients(function, point, 0); };
  return push("hvp", gradient, primals, tangents, 0).tangents;
}

Values LinearMap::operator()(const Values& arguments) const {
  const Values inputs = graph.inputs();
  const Values all =
      joined(residuals, conformed(graph.name(), "argument", arguments,
                                  last_of(inputs, inputs.size() - residuals.size())));
  return ir::innermost_graph(graph.name(), all).call(graph, all);
}

Linearization linearize(const Function& function, const Values& primals, std::size_t aux_count) {
  return split_at("linearize", function, primals, aux_count);
}

Linearization vjp(const Function& function, const Values& primals, std::size_t aux_count) {
  return pull("vjp", function, primals, aux_count);
}

Function vmap(Function function, BatchOptions options) {
  return [function = std::move(function), options = std::move(options)](const Values& arguments) {
    return map_over_batch(function, options, arguments);
  };
}

}  // namespace adjoin
