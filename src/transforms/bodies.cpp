#include "transforms/bodies.hpp"

#include <map>
#include <utility>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ops/batching.hpp"
#include "ops/tangents.hpp"
#include "transforms/batch.hpp"
#include "transforms/forward.hpp"
#include "transforms/transpose.hpp"

namespace adjoin::transforms {
namespace {

using Values = std::vector<Value>;

bool is_marked(const Flags& at_least, std::size_t i) { return !at_least.empty() && at_least[i]; }

/// For each node, whether it is a constant, a range or a view of one: cheaper to make than to keep.
std::vector<bool> free_nodes(const Graph& graph) {
  std::vector<bool> is_free(ir::node_count(graph));
  for (ir::NodeId id = 0; id < is_free.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    is_free[id] = (node.op->family == ir::Family::Source && !ir::is_leaf(node)) ||
                  (node.op->family == ir::Family::View && is_free[node.operands[0].node]);
  }
  return is_free;
}

/// Builds the linear half of a separated body.
class LinearHalf {
 public:
  LinearHalf(const Graph& source, const Flags& is_linear)
      : source_(source), dependence_(source, is_linear), is_free_(free_nodes(source)) {}

  bool is_linear(const Value& value) { return dependence_.is_linear(value); }
  /// The known values that `build` made inputs of.
  const Values& residuals() const { return residuals_; }

  Graph build(const Values& outputs) {
    const std::vector<bool> is_needed = find_needs(outputs);
    Graph half(source_.name());
    std::map<Key, Value> copies;
    for (const Value& residual : residuals_) {
      copies[key_of(ir::ref_of(residual))] = add_body_input(half, residual.type());
    }
    for (const Value& input : source_.inputs()) {
      if (is_linear(input)) copies[key_of(ir::ref_of(input))] = add_body_input(half, input.type());
    }
    for (ir::NodeId id = 0; id < is_needed.size(); ++id) {
      const ir::Node& node = ir::node_at(source_, id);
      if (!is_needed[id] || ir::is_leaf(node)) continue;
      const ir::TagScope tags(half, node.tags);
      Values operands;
      for (const ir::Ref operand : node.operands) operands.push_back(copies.at(key_of(operand)));
      for (const Value& result : ir::apply_in(half, *node.op, operands, node.attributes)) {
        copies[{id, ir::ref_of(result).result}] = result;
      }
    }
    Values results;
    for (const Value& output : outputs) results.push_back(copies.at(key_of(ir::ref_of(output))));
    half.set_outputs(std::move(results));
    return half;
  }

 private:
  using Key = std::pair<ir::NodeId, std::uint32_t>;

  static Key key_of(ir::Ref ref) { return {ref.node, ref.result}; }

  /// Finds the residuals, and gives the nodes that the half computes itself.
  std::vector<bool> find_needs(const Values& outputs) {
    std::vector<bool> is_needed(ir::node_count(source_), false);
    std::map<Key, Value> residuals;
    const auto need = [&](const Value& value) {
      const ir::Ref ref = ir::ref_of(value);
      if (is_free_[ref.node] || is_linear(value)) {
        is_needed[ref.node] = true;
      } else {
        residuals[key_of(ref)] = value;
      }
    };
    for (const Value& output : outputs) need(output);
    for (ir::NodeId id = ir::node_count(source_); id-- > 0;) {
      if (!is_needed[id]) continue;
      for (const ir::Ref ref : ir::node_at(source_, id).operands) need(ir::value_at(source_, ref));
    }
    for (const auto& entry : residuals) residuals_.push_back(entry.second);
    return is_needed;
  }

  Graph source_;
  Dependence dependence_;
  std::vector<bool> is_free_;
  Values residuals_;
};

/// A body with the known inputs of `source`, which gives `outputs`.
Graph known_half(const Graph& source, const Flags& is_linear, const Values& outputs) {
  Graph half(source.name());
  Values leaves = source.inputs();
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    leaves[i] = is_linear[i] ? Value() : add_body_input(half, leaves[i].type());
  }
  const auto skip_linear = [&](const Graph&, ir::NodeId id, const ir::Call& call) {
    for (const Value& operand : call.operands) {
      if (operand) continue;
      require_deferrable(call.op, half);
      return ir::Replacement(Values(ir::node_at(source, id).results.size()));
    }
    return ir::Replacement();
  };
  // The source is a private copy, so its outputs may change.
  Graph(source).set_outputs(outputs);
  half.set_outputs(ir::replay(half, source, leaves, skip_linear));
  return half;
}

}  // namespace

Value add_body_input(Graph& body, const TensorType& type) {
  return body.input(std::to_string(ir::input_count(body)), type.shape, type.dtype);
}

Graph close(const Graph& graph) {
  Graph body(graph.name());
  Values leaves = ir::leaves_of(graph);
  for (Value& leaf : leaves) leaf = add_body_input(body, leaf.type());
  body.set_outputs(ir::replay(body, graph, leaves, nullptr));
  return body;
}

Duals add_dual_inputs(Graph& target, const Graph& body, const Flags& has_tangent) {
  Duals inputs{.primals = body.inputs(), .tangents = Values(ir::input_count(body))};
  for (Value& primal : inputs.primals) primal = add_body_input(target, primal.type());
  for (std::size_t i = 0; i < has_tangent.size(); ++i) {
    if (has_tangent[i]) inputs.tangents[i] = add_body_input(target, inputs.primals[i].type());
  }
  return inputs;
}

FlaggedBody jvp_of_body(const Graph& body, const Flags& has_tangent, const Flags& at_least) {
  FlaggedBody result{.body = Graph(body.name())};
  const Duals inputs = add_dual_inputs(result.body, body, has_tangent);
  const Duals duals = push_forward(result.body, body, inputs, body.outputs().size());

  Values outputs = duals.primals;
  for (std::size_t i = 0; i < duals.primals.size(); ++i) {
    const bool is_given =
        is_inexact(duals.primals[i].dtype()) && (duals.tangents[i] || is_marked(at_least, i));
    result.outputs.push_back(is_given);
    if (is_given) outputs.push_back(ops::or_zeros(duals.tangents[i], duals.primals[i]));
  }
  result.body.set_outputs(std::move(outputs));
  return result;
}

FlaggedBody batch_of_body(const Graph& body, const Flags& is_batched, std::int64_t size,
                          const Flags& at_least) {
  Graph target(body.name());
  Values inputs = body.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = inputs[i].type();
    inputs[i] = add_body_input(target, is_batched[i] ? batched_type(type, size) : type);
  }
  ir::Batched outputs = batch(target, body, {inputs, is_batched}, size);
  for (std::size_t i = 0; i < outputs.values.size(); ++i) {
    if (outputs.is_batched[i] || !is_marked(at_least, i)) continue;
    outputs.values[i] = ops::repeat_for_batch(outputs.values[i], size);
    outputs.is_batched[i] = true;
  }
  target.set_outputs(std::move(outputs.values));
  return {target, std::move(outputs.is_batched)};
}

SplitBody split_body(const Graph& body, const Flags& is_linear, const Flags& at_least) {
  const Graph source = separate(close(body), is_linear);
  LinearHalf half(source, is_linear);
  Flags flags;
  Values known;
  Values linear;
  for (const Value& output : source.outputs()) {
    flags.push_back(half.is_linear(output) || is_marked(at_least, flags.size()));
    (flags.back() ? linear : known).push_back(output);
  }
  const Graph linear_half = half.build(linear);
  known.insert(known.end(), half.residuals().begin(), half.residuals().end());
  return {known_half(source, is_linear, known), linear_half, std::move(flags)};
}

FlaggedBody transpose_of_body(const Graph& body, const Flags& is_linear, const Flags& has_cotangent,
                              const Flags& at_least) {
  FlaggedBody result{.body = Graph(body.name())};
  const Values inputs = body.inputs();
  Values leaves(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_linear[i]) leaves[i] = add_body_input(result.body, inputs[i].type());
  }
  Values cotangents = body.outputs();
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    cotangents[i] = has_cotangent[i] ? add_body_input(result.body, cotangents[i].type()) : Value();
  }
  const Values shares = transpose(result.body, body, leaves, cotangents).leaf_cotangents;

  Values outputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    result.outputs.push_back(is_linear[i] && (shares[i] || is_marked(at_least, i)));
    if (!result.outputs.back()) continue;
    outputs.push_back(shares[i] ? shares[i]
                                : full(result.body, inputs[i].shape(), 0, inputs[i].dtype()));
  }
  result.body.set_outputs(std::move(outputs));
  return result;
}

}  // namespace adjoin::transforms
