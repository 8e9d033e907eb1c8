#include "formats/onnx/fold.hpp"

#include <map>
#include <vector>

#include "base/fail.hpp"
#include "ir/graph.hpp"
#include "ops/evaluator.hpp"

namespace adjoin::onnx {
namespace {

constexpr std::int64_t kMostFoldedElements = 1024;

/// The nodes that `value` depends on, its own too, each with no results yet.
std::map<ir::NodeId, std::vector<Value>> ancestors(const Value& value) {
  const Graph graph = value.graph();
  std::map<ir::NodeId, std::vector<Value>> found;
  std::vector<ir::Ref> pending = {ir::ref_of(value)};
  while (!pending.empty()) {
    const ir::Ref ref = pending.back();
    pending.pop_back();
    if (!found.try_emplace(ref.node).second) continue;
    const ir::Node& node = ir::node_at(graph, ref.node);
    if (node.op == &ir::kInput || node.op == &ir::kParam) {
      fail<UnsupportedError>("it depends on the elements of '{}' for what must be known to compile",
                             ir::value_at(graph, ref).name());
    }
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  return found;
}

}  // namespace

bool is_constant(const Value& value) { return ir::is(value, ir::kConstant); }

Array evaluate_now(const Value& value) {
  if (is_constant(value)) return ir::node_of(value).attributes.array("value");

  // The evaluator takes a whole graph, so it gets one of just the nodes that matter. There are few,
  // since each small result was folded when its node was imported.
  const Graph source = value.graph();
  Graph part;
  std::map<ir::NodeId, std::vector<Value>> copies = ancestors(value);
  for (auto& [id, results] : copies) {
    const ir::Node& node = ir::node_at(source, id);
    std::vector<Value> operands;
    for (const ir::Ref ref : node.operands) operands.push_back(copies[ref.node][ref.result]);
    results = operands.empty() ? std::vector{ir::apply_source(part, *node.op, node.attributes)}
                               : ir::apply_all(*node.op, operands, node.attributes);
  }
  const ir::Ref ref = ir::ref_of(value);
  part.set_outputs({copies[ref.node][ref.result]});
  return ops::evaluate(part, {}).front();
}

Value fold(const Value& value) {
  if (is_constant(value) || value.size() > kMostFoldedElements) return value;
  return value.graph().constant(evaluate_now(value));
}

}  // namespace adjoin::onnx
