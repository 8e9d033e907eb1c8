#include "compiler/passes/inspect.hpp"

#include <algorithm>

#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

/// How many reshapes, or views of any kind, are looked through. A bound keeps the passes linear.
constexpr int kMostReshapes = 8;
constexpr std::size_t kMostViews = 16;

}  // namespace

Value without_reshapes(Value value) {
  for (int depth = 0; depth < kMostReshapes && ir::is(value, ops::kReshape); ++depth) {
    value = ir::operand_of(value, 0);
  }
  return value;
}

Viewed::Viewed(Value value, const ir::OpDef* stop) : base_(std::move(value)) {
  while (views_.size() < kMostViews) {
    const ir::Node& node = ir::node_of(base_);
    if (node.op->family != ir::Family::View || node.op == stop) break;
    views_.push_back(&node);
    base_ = ir::operand_of(base_, 0);
  }
}

Value Viewed::of(Value other) const {
  for (auto view = views_.rbegin(); view != views_.rend(); ++view) {
    const ir::TagScope tags(other.graph(), (*view)->tags);
    other = ir::apply(*(*view)->op, {other}, (*view)->attributes);
  }
  return other;
}

bool is_weight(const Value& value) {
  constexpr std::size_t kMostNodes = 64;
  std::vector<Value> behind = {value};
  for (std::size_t next = 0; next < behind.size(); ++next) {
    const ir::Node& node = ir::node_of(behind[next]);
    if (node.op == &ir::kInput || node.op->has_effect || behind.size() > kMostNodes) return false;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      behind.push_back(ir::operand_of(behind[next], i));
    }
  }
  return true;
}

std::vector<bool> fixed_nodes(const Graph& graph, bool (*is_excluded)(const ir::Node&)) {
  std::vector<bool> is_fixed(ir::node_count(graph));
  for (ir::NodeId id = 0; id < is_fixed.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    is_fixed[id] =
        node.op != &ir::kInput && !node.op->has_effect &&
        (is_excluded == nullptr || !is_excluded(node)) &&
        std::ranges::all_of(node.operands, [&](ir::Ref ref) -> bool { return is_fixed[ref.node]; });
  }
  return is_fixed;
}

std::vector<int> use_counts(const Graph& graph) {
  const std::vector<bool> live = ir::live_nodes(graph);
  std::vector<int> counts(live.size());
  for (ir::NodeId id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    for (const ir::Ref operand : ir::node_at(graph, id).operands) ++counts[operand.node];
  }
  for (const Value& output : graph.outputs()) ++counts[ir::ref_of(output).node];
  return counts;
}

}  // namespace adjoin::compiler
