#include "compiler/passes/expand.hpp"

#include <algorithm>

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "compiler/external.hpp"
#include "compiler/passes/complex_control.hpp"
#include "ir/rewrite.hpp"
#include "ops/complex.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;

bool is_empty(const Value& value) { return value.size() == 0; }
bool is_empty_type(const TensorType& type) { return element_count(type.shape) == 0; }
bool holds_halves(const Value& value) { return is_half(value.dtype()); }

/// A primitive with an empty operand, whose result is not empty.
Value without_empty_operands(const Graph& target, const ir::Call& call, const TensorType& result) {
  if (ops::is_scatter(&call.op)) return call.operands[0];
  if (&call.op == &ops::kPad) return broadcast_to(call.operands[1], result.shape);
  if (&call.op == &ops::kConcat) {
    Values parts(call.operands.begin(), call.operands.end());
    std::erase_if(parts, is_empty);
    return concat(parts, call.attributes.integer("axis"));
  }
  // What remains is a sum of nothing: a reduction or a product.
  return full(target, result.shape, 0, result.dtype);
}

Values in_f32(const ir::Call& call, const Types& types) {
  Values operands;
  for (const Value& operand : call.operands) {
    operands.push_back(holds_halves(operand) ? astype(operand, DType::F32) : operand);
  }
  Values results = ir::apply_all(call.op, operands, call.attributes);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = astype(results[i], types[i].dtype);
  return results;
}

Value as_sum_of_products(const Value& a, const Value& b) {
  const Value products = expand_dims(a, -1) * expand_dims(b, -3);
  return ir::apply(ops::kReduceSum, {products}, {{"axes", Axes{products.rank() - 2}}});
}

bool is_one_run(const ir::Call& reduction, const TensorType& result) {
  const Axes& axes = reduction.attributes.integers("axes");
  return reduction.operands[0].size() > element_count(result.shape) &&
         axes.back() - axes.front() + 1 == std::ssize(axes);
}

/// One reduction for each run of neighbouring axes, the innermost first. An axis of extent 1 does
/// not end a run.
Value as_runs(const ir::Call& reduction, const TensorType& result) {
  const Axes& axes = reduction.attributes.integers("axes");
  const Shape& shape = reduction.operands[0].shape();
  Value x = reduction.operands[0];
  Axes run;
  int64_t length = 1;
  for (int64_t axis = x.rank() - 1; axis >= -1; --axis) {
    if (axis >= 0 && (shape[axis] == 1 || std::binary_search(axes.begin(), axes.end(), axis))) {
      run.insert(run.begin(), axis);
      length *= shape[axis];
      continue;
    }
    if (length > 1) x = ir::apply(reduction.op, {x}, {{"axes", run}});
    run.clear();
    length = 1;
  }
  return reshape(x, result.shape);
}

ir::Replacement unless_it_runs(const Graph& target, const ir::Call& external, Device device) {
  if (as_external(external.op).runs_on(external.op, device.kind)) return std::nullopt;
  if (const ExternalOp* on_host = as_external(external.op).on_host) {
    return ir::apply_all(*on_host, external.operands, external.attributes);
  }
  if (external.op.decompose != nullptr) return ir::decompose(external);
  fail<UnsupportedError>("cannot run {} on {}: it has no kernel there, and no decomposition{}",
                         external.op.name, to_string(device), ir::source_note(target));
}

/// One step toward what `expand` promises, or nothing if the node keeps the promise already.
ir::Replacement lower(const Graph& target, const ir::Call& call, const Types& results,
                      const Backend& backend, bool keeps_products) {
  const ir::OpDef& op = call.op;
  // One that only stands for a body gives way to it, and leaves the body's nodes their own tags.
  if (op.family == ir::Family::Opaque && op.decompose != nullptr) return op.decompose(call);
  if (transforms::is_control_flow(op)) return control_in_parts(target, call, results);
  if (ir::Replacement parts = ops::in_parts(target, call)) return parts;
  if (op.has_effect && op.is_external) {
    return unless_it_runs(target, call, backend.runtime()->device());
  }
  if (op.has_effect || ops::is_alias(op) || &op == &ir::kConstant) return std::nullopt;
  const bool is_composite = op.family == ir::Family::Composite;
  const bool is_reduction = op.family == ir::Family::Reduction;
  const bool is_product = &op == &ops::kDot;

  if (results.size() == 1 && is_empty_type(results[0])) {
    return Values{Graph(target).constant(Array::empty(results[0].shape, results[0].dtype))};
  }
  if (op.is_external) return unless_it_runs(target, call, backend.runtime()->device());
  if (std::ranges::any_of(call.operands, is_empty)) {
    if (is_composite) return ir::decompose(call);
    return Values{without_empty_operands(target, call, results[0])};
  }
  const bool is_scatter = &op == &ops::kScatterAdd;
  if (!is_composite && !is_reduction && !is_product && !is_scatter) return std::nullopt;
  if (std::ranges::any_of(call.operands, holds_halves)) return in_f32(call, results);
  if (is_scatter) return std::nullopt;
  if (is_reduction) {
    if (is_one_run(call, results[0])) return std::nullopt;
    return Values{as_runs(call, results[0])};
  }
  if ((is_product && keeps_products) || backend.claims(call)) return std::nullopt;
  if (is_composite) return ir::decompose(call);
  return Values{as_sum_of_products(call.operands[0], call.operands[1])};
}

/// Whether the nodes from `first` on surely need no lowering, which saves a round that changes
/// nothing. Most decompositions are such: arithmetic, views and sums of floats.
bool are_plain(const Graph& graph, ir::NodeId first) {
  const auto holds_floats = [](const TensorType& type) {
    return (type.dtype == DType::F32 || type.dtype == DType::F64) && !is_empty_type(type);
  };
  for (ir::NodeId id = first; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    Values operands;
    for (const ir::Ref operand : node.operands) operands.push_back(ir::value_at(graph, operand));
    if (!std::ranges::all_of(node.results, holds_floats) ||
        !std::ranges::all_of(operands, holds_floats, &Value::type)) {
      return false;
    }
    const ir::Family family = node.op->family;
    const bool is_plain = family == ir::Family::Reduction
                              ? is_one_run({*node.op, operands, node.attributes}, node.results[0])
                              : family == ir::Family::Elementwise || family == ir::Family::View ||
                                    node.op == &ir::kConstant;
    if (!is_plain) return false;
  }
  return true;
}

}  // namespace

Graph expand(const Graph& graph, const Backend& backend, bool keeps_products) {
  // A replacement may need lowering itself. The rounds are as many as composites nest deep.
  Graph current = graph;
  for (bool changed = true; changed;) {
    changed = false;
    current = ir::rewrite(current, [&](const Graph& target, ir::NodeId id, const ir::Call& call) {
      const ir::NodeId first_new = ir::node_count(target);
      ir::Replacement replacement =
          lower(target, call, ir::node_at(current, id).results, backend, keeps_products);
      changed = changed || (replacement && !are_plain(target, first_new));
      return replacement;
    });
  }
  return current;
}

}  // namespace adjoin::compiler
