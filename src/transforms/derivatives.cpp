// The public transforms of graphs: which inputs each adds, and which outputs it gives.

#include <unordered_map>

#include "adjoin/ops.hpp"
#include "adjoin/transforms.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ops/batching.hpp"
#include "ops/tangents.hpp"
#include "transforms/batch.hpp"
#include "transforms/forward.hpp"
#include "transforms/transpose.hpp"

namespace adjoin {
namespace {

using transforms::Duals;

/// Positions among a graph's leaves.
using Positions = std::vector<std::size_t>;

/// Checks a request to transform `graph`, and finds its variables.
Positions find_leaves(std::string_view transform, const Graph& graph,
                      const std::vector<Variable>& wrt) {
  if (graph.outputs().empty()) {
    fail<GraphError>("{}: graph \"{}\" has no outputs; call set_outputs", transform, graph.name());
  }
  const std::vector<Value> leaves = ir::leaves_of(graph);
  std::unordered_map<std::string_view, std::size_t> by_name;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i].name().empty()) by_name.emplace(leaves[i].name(), i);
  }

  Positions positions;
  std::vector<bool> is_chosen(leaves.size(), false);
  for (const Variable& variable : wrt) {
    const Value* const value = std::get_if<Value>(&variable);
    if (value != nullptr && !value->graph().is(graph)) {
      fail<GraphError>("{}: expected a value of graph \"{}\", got {} from another graph, \"{}\"",
                       transform, graph.name(), to_string(value->type()), value->graph().name());
    }
    if (value != nullptr && value->name().empty()) {
      fail<GraphError>("{}: expected an input or a parameter, got the result of {}", transform,
                       ir::node_of(*value).op->name);
    }
    const std::string_view name =
        value != nullptr ? value->name() : std::get<std::string>(variable);
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      fail<BindingError>("{}: graph \"{}\" has no input or parameter named \"{}\"", transform,
                         graph.name(), name);
    }
    const std::size_t position = found->second;
    if (is_chosen[position]) fail<BindingError>("{}: \"{}\" is listed twice", transform, name);
    is_chosen[position] = true;
    positions.push_back(position);
  }
  return positions;
}

/// As `find_leaves`, for variables to differentiate in.
Positions locate(std::string_view transform, const Graph& graph, const std::vector<Variable>& wrt) {
  Positions positions = find_leaves(transform, graph, wrt);
  const std::vector<Value> leaves = ir::leaves_of(graph);
  for (const std::size_t position : positions) {
    if (is_inexact(leaves[position].dtype())) continue;
    fail<DTypeError>("{}: expected floats to differentiate in, but \"{}\" is {}", transform,
                     leaves[position].name(), to_string(leaves[position].type()));
  }
  return positions;
}

Value loss_of(std::string_view transform, const Graph& graph) {
  Value loss = graph.outputs()[0];
  if (!is_float(loss.dtype())) {
    fail<DTypeError>("{}: expected floats as the first output, got {}", transform,
                     to_string(loss.type()));
  }
  return loss;
}

/// Adds an input named `name`, with a numeric suffix if that is taken.
Value add_input(Graph& graph, const std::string& name, const TensorType& type) {
  std::string unique = name;
  for (int suffix = 1; ir::has_name(graph, unique); ++suffix) {
    unique = fmt::format("{}_{}", name, suffix);
  }
  return graph.input(unique, type.shape, type.dtype);
}

/// The leaves of `graph`, with a new input as the tangent of each variable.
Duals add_tangent_inputs(Graph& graph, const Positions& variables) {
  Duals leaves{.primals = ir::leaves_of(graph)};
  leaves.tangents.resize(leaves.primals.size());
  for (const std::size_t position : variables) {
    const Value& leaf = leaves.primals[position];
    leaves.tangents[position] =
        add_input(graph, "tangent_" + std::string(leaf.name()), leaf.type());
  }
  return leaves;
}

/// The outputs of `graph`, then their tangents.
Graph forward_mode(const Graph& graph, const Positions& variables) {
  Graph target = ir::with_leaves_of(graph);
  const Duals duals = transforms::push_forward(target, graph, add_tangent_inputs(target, variables),
                                               graph.outputs().size());
  std::vector<Value> outputs = duals.primals;
  for (std::size_t i = 0; i < duals.primals.size(); ++i) {
    outputs.push_back(ops::or_zeros(duals.tangents[i], duals.primals[i]));
  }
  target.set_outputs(std::move(outputs));
  return target;
}

/// Adds `graph` to `target`, where `leaves` stand for its own. Gives its outputs, then the
/// gradients of the first, weighted by `seed`.
std::vector<Value> reverse_mode(const Graph& target, const Graph& graph,
                                const std::vector<Value>& leaves, const Positions& variables,
                                const Value& seed) {
  // The linearised graph takes the leaves, then the tangents. It gives the outputs, then the first
  // one's tangent.
  Graph linearized(graph.name());
  std::size_t input_count = 0;
  const auto input_like = [&](const Value& leaf) {
    return linearized.input(std::to_string(input_count++), leaf.shape(), leaf.dtype());
  };
  Duals inputs{.tangents = std::vector<Value>(leaves.size())};
  for (const Value& leaf : leaves) inputs.primals.push_back(input_like(leaf));
  for (const std::size_t position : variables)
    inputs.tangents[position] = input_like(leaves[position]);
  Duals duals = transforms::push_forward(linearized, graph, inputs, 1);
  duals.primals.push_back(ops::or_zeros(duals.tangents[0], duals.primals[0]));
  linearized.set_outputs(duals.primals);

  std::vector<Value> known_leaves = leaves;
  known_leaves.resize(input_count);
  std::vector<Value> cotangents(duals.primals.size());
  cotangents.back() = seed;
  auto [outputs, gradients] = transforms::transpose(target, linearized, known_leaves, cotangents);

  outputs.pop_back();
  for (std::size_t i = 0; i < variables.size(); ++i) {
    outputs.push_back(ops::or_zeros(gradients[leaves.size() + i], leaves[variables[i]]));
  }
  return std::move(outputs);
}

Graph weighted_gradients(std::string_view transform, const Graph& graph,
                         const std::vector<Variable>& wrt) {
  const Positions variables = locate(transform, graph, wrt);
  Graph target = ir::with_leaves_of(graph);
  const std::vector<Value> leaves = ir::leaves_of(target);
  const Value seed = add_input(target, "d_output", loss_of(transform, graph).type());
  target.set_outputs(reverse_mode(target, graph, leaves, variables, seed));
  return target;
}

/// Drops the outputs from `first` on, `count` of them.
void drop_outputs(Graph& graph, std::ptrdiff_t first, std::ptrdiff_t count) {
  std::vector<Value> outputs = graph.outputs();
  outputs.erase(outputs.begin() + first, outputs.begin() + first + count);
  graph.set_outputs(std::move(outputs));
}

}  // namespace

Graph jvp(const Graph& graph, const std::vector<Variable>& wrt) {
  return forward_mode(graph, locate("jvp", graph, wrt));
}

Graph grad_with_loss(const Graph& graph, const std::vector<Variable>& wrt) {
  return weighted_gradients("grad_with_loss", graph, wrt);
}

Graph grad(const Graph& graph, const std::vector<Variable>& wrt) {
  Graph gradients = weighted_gradients("grad", graph, wrt);
  drop_outputs(gradients, 0, std::ssize(graph.outputs()));
  return gradients;
}

// Forward over reverse. The tangent of the loss is gradient·v, and that of a gradient is H·v.
Graph hvp(const Graph& graph, const std::vector<Variable>& wrt) {
  const Positions variables = locate("hvp", graph, wrt);
  const Value loss = loss_of("hvp", graph);
  if (loss.rank() != 0) {
    fail<ShapeError>("hvp: expected a scalar as the first output, got {}", to_string(loss.type()));
  }
  Graph gradients = ir::with_leaves_of(graph);
  const Value one = full(gradients, {}, 1, loss.dtype());
  gradients.set_outputs(reverse_mode(gradients, graph, ir::leaves_of(gradients), variables, one));
  drop_outputs(gradients, 1, std::ssize(graph.outputs()) - 1);
  return forward_mode(gradients, variables);
}

Graph vmap(const Graph& graph, const std::vector<Variable>& inputs, std::int64_t size) {
  const Positions positions = find_leaves("vmap", graph, inputs);
  if (size < 0) fail<ShapeError>("vmap: expected a size that is not negative, got {}", size);
  const std::vector<Value> leaves = ir::leaves_of(graph);
  std::vector<bool> is_batched(leaves.size(), false);
  for (const std::size_t position : positions) is_batched[position] = true;
  std::vector<TensorType> types;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    types.push_back(is_batched[i] ? transforms::batched_type(leaves[i].type(), size)
                                  : leaves[i].type());
  }

  Graph target = ir::with_leaves_of(graph, types);
  ir::Batched outputs = transforms::batch(target, graph, {ir::leaves_of(target), is_batched}, size);
  for (std::size_t i = 0; i < outputs.values.size(); ++i) {
    if (!outputs.is_batched[i]) outputs.values[i] = ops::repeat_for_batch(outputs.values[i], size);
  }
  target.set_outputs(outputs.values);
  return target;
}

}  // namespace adjoin
