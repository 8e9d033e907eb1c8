#include "ir/rewrite.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ir/copy.hpp"
#include "ir/state.hpp"

namespace adjoin::ir {
namespace {

/// Makes `results` values of `target`, and checks that they can stand for those of `node`.
void settle(const Graph& target, const Node& node, std::vector<Value>& results) {
  if (results.size() != node.results.size()) {
    fail<InternalError>("internal error, {} results replace the {} of {}", results.size(),
                        node.results.size(), node.op->name);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i]) continue;
    if (results[i].type() != node.results[i]) {
      fail<InternalError>("internal error, {} replaces the {} that {} gives",
                          to_string(results[i].type()), to_string(node.results[i]), node.op->name);
    }
    results[i] = value_at(target, bring_into(Access::state(target), results[i], node.op->name));
  }
}

/// Whether `operands` are values of `target`, with the types of those that `node` has in `source`.
bool are_alike(const Graph& target, std::span<const Value> operands, const Graph& source,
               const Node& node) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || Access::handle(operands[i]) != Access::handle(target)) return false;
    const TensorType& type = operands[i].type();
    const TensorType& original = type_of(source, node.operands[i]);
    if (&type != &original && type != original) return false;
  }
  return true;
}

}  // namespace

Graph with_leaves_of(const Graph& source, std::span<const TensorType> types) {
  const GraphState& state = Access::state(source);
  Graph target(state.name);
  GraphState& copy = Access::state(target);
  copy.parent = state.parent;
  copy.depth = state.depth;
  if (types.empty()) copy.names = state.names;

  const std::vector<Value> leaves = leaves_of(source);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const Value& leaf = leaves[i];
    const Node& node = node_of(leaf);
    const TagScope tags(target, node.tags);
    if (node.op == &kCapture) {
      const Ref origin = state.captured[node.attributes.integer("position")];
      bring_into(copy, Access::value(state.parent, origin), node.op->name);
    } else if (types.empty()) {
      (node.op == &kInput ? copy.inputs : copy.params).push_back(copy_into(target, node, {}));
    } else {
      add_named_leaf(target, *node.op, std::string(leaf.name()), types[i]);
    }
  }
  return target;
}

std::vector<Value> replay(const Graph& target, const Graph& source, std::span<const Value> leaves,
                          const Rule& rule) {
  const std::vector<bool> is_live = live_nodes(source);
  // What stands for each result of each node, end to end, and where each node's results start.
  std::vector<std::size_t> starts(is_live.size() + 1);
  for (NodeId id = 0; id < is_live.size(); ++id) {
    starts[id + 1] = starts[id] + node_at(source, id).results.size();
  }
  std::vector<Value> results(starts.back());
  std::vector<Value> operands;
  const auto look_up = [&](const std::vector<Ref>& refs) {
    operands.clear();
    for (const Ref ref : refs) operands.push_back(results[starts[ref.node] + ref.result]);
  };

  const std::vector<Value> source_leaves = leaves_of(source);
  ensure(leaves.size() == source_leaves.size(), "a replay has a value for each leaf");
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    results[starts[ref_of(source_leaves[i]).node]] = leaves[i];
  }

  for (NodeId id = 0; id < is_live.size(); ++id) {
    const Node& node = node_at(source, id);
    if (!is_live[id] || is_leaf(node)) continue;
    const TagScope tags(target, nested_tags(target, node.tags));
    look_up(node.operands);
    const std::span own(results.data() + starts[id], node.results.size());
    Replacement replacement;
    if (rule) replacement = rule(target, id, {*node.op, operands, node.attributes});
    if (replacement) {
      settle(target, node, *replacement);
      std::ranges::move(*replacement, own.begin());
    } else if (are_alike(target, operands, source, node)) {
      const NodeId copy = copy_into(target, node, operands);
      for (std::uint32_t i = 0; i < own.size(); ++i) {
        own[i] = value_at(target, {copy, i})
                     .with_weakness(inherits_weakness(node.results[i].dtype, operands));
      }
    } else {
      std::ranges::move(apply_in(target, *node.op, operands, node.attributes), own.begin());
    }
  }
  look_up(Access::state(source).outputs);
  return operands;
}

Graph rewrite(const Graph& source, const Rule& rule) {
  Graph target = with_leaves_of(source);
  target.set_outputs(replay(target, source, leaves_of(target), rule));
  return target;
}

std::vector<Value> decompose(const Call& call) {
  ensure(call.op.decompose != nullptr && !call.operands.empty(),
         "a composite has operands and a decomposition");
  const Graph graph = call.operands[0].graph();
  const Tags part{.composite = &call.op, .precision_class = call.op.precision_class};
  const TagScope tags(graph, nested_tags(graph, part));
  return call.op.decompose(call);
}

Graph decomposition_of(const Graph& graph, NodeId id) {
  const Node& node = node_at(graph, id);
  Graph body{std::string(node.op->name)};
  std::vector<Value> operands;
  for (const Ref operand : node.operands) {
    const TensorType& type = type_of(graph, operand);
    operands.push_back(body.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  std::vector<Value> results = decompose({*node.op, operands, node.attributes});
  settle(body, node, results);
  body.set_outputs(std::move(results));
  return body;
}

}  // namespace adjoin::ir
