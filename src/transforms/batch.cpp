#include "transforms/batch.hpp"

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"
#include "ops/batching.hpp"
#include "transforms/node_values.hpp"

namespace adjoin::transforms {
namespace {

using std::int64_t;

/// An empty batch computes nothing, and has no effect.
ir::Batched empty_results(const Graph& target, const ir::Node& node) {
  std::vector<Value> results;
  for (const TensorType& type : node.results) {
    results.push_back(full(target, ops::prepend(0, type.shape), 0, type.dtype));
  }
  return ops::all_batched(std::move(results));
}

ir::Batched batch_node(const Graph& target, const Graph& source, ir::NodeId id,
                       const ir::Batched& operands, int64_t size) {
  const ir::Node& node = ir::node_at(source, id);
  const ir::OpDef& op = *node.op;
  const ir::Call call{op, operands.values, node.attributes};
  if (!is_any(operands.is_batched)) {
    return {ir::apply_in(target, op, call.operands, call.attributes),
            std::vector<bool>(node.results.size(), false)};
  }
  if (size == 0) return empty_results(target, node);
  if (op.batch != nullptr) return op.batch(call, operands.is_batched, size);
  if (op.family == ir::Family::Elementwise) {
    return ops::batch_leading_axes(call, operands.is_batched, size);
  }
  if (op.decompose == nullptr) {
    fail<UnsupportedError>("cannot vmap {}: it has no batch rule{}", op.name,
                           ir::source_note(target));
  }
  // The recursion is only as deep as composites nest.
  return batch(target, ir::decomposition_of(source, id), operands, size);
}

void require_types(const ir::Node& node, const ir::Batched& results, int64_t size) {
  bool fits = results.values.size() == node.results.size() &&
              results.is_batched.size() == node.results.size();
  for (std::size_t i = 0; fits && i < node.results.size(); ++i) {
    const TensorType& single = node.results[i];
    fits =
        results.values[i].type() == (results.is_batched[i] ? batched_type(single, size) : single);
  }
  if (!fits) {
    fail<InternalError>("internal error, the batched results of {} have the wrong types",
                        node.op->name);
  }
}

}  // namespace

TensorType batched_type(const TensorType& type, int64_t size) {
  return {ops::prepend(size, type.shape), type.dtype};
}

// `ir::replay` cannot serve, because it keeps each node's types.
ir::Batched batch(const Graph& target, const Graph& source, const ir::Batched& leaves,
                  int64_t size) {
  std::vector<ir::Batched> results(ir::node_count(source));
  const auto append = [&](ir::Batched& list, ir::Ref ref) {
    list.values.push_back(results[ref.node].values[ref.result].with_weakness(false));
    list.is_batched.push_back(results[ref.node].is_batched[ref.result]);
  };
  const std::vector<Value> source_leaves = ir::leaves_of(source);
  for (std::size_t i = 0; i < source_leaves.size(); ++i) {
    results[ir::ref_of(source_leaves[i]).node] = {{leaves.values[i]}, {leaves.is_batched[i]}};
  }

  const std::vector<bool> is_live = ir::live_nodes(source);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    const ir::Node& node = ir::node_at(source, id);
    if (!is_live[id] || ir::is_leaf(node)) continue;
    const ir::TagScope tags(target, ir::nested_tags(target, node.tags));
    ir::Batched operands;
    for (const ir::Ref operand : node.operands) append(operands, operand);
    results[id] = batch_node(target, source, id, operands, size);
    require_types(node, results[id], size);
  }

  ir::Batched outputs;
  for (const Value& output : source.outputs()) append(outputs, ir::ref_of(output));
  return outputs;
}

}  // namespace adjoin::transforms
