#include "compiler/passes/hoist.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/cones.hpp"
#include "compiler/halves.hpp"
#include "ir/copy.hpp"
#include "ops/blocks.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using ir::NodeId;

/// The most changeable thing that a node depends on.
enum class Dependence : std::uint8_t { Scalars, Weights, Run };

std::vector<Dependence> dependences(const Graph& graph, bool may_not_run, const FixedSpans& spans) {
  std::vector<Dependence> result;
  for (NodeId id = 0; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    Dependence dependence = Dependence::Scalars;
    // Quantised weights are decoded by each run, so that only their blocks are held.
    if (node.op == &ir::kInput || node.op->has_effect || node.tags.composite == &ops::kDequantize ||
        (!node.results.empty() && spans.of({id}) > 0) ||
        (may_not_run && transforms::may_misbehave(node))) {
      dependence = Dependence::Run;
    } else if (node.op == &ir::kParam ||
               (node.op == &ir::kConstant && element_count(node.results.front().shape) > 1)) {
      dependence = Dependence::Weights;
    }
    for (const ir::Ref operand : node.operands) {
      dependence = std::max(dependence, result[operand.node]);
    }
    result.push_back(dependence);
  }
  return result;
}

/// For each node, whether it is cheaper to compute where it is used than to hold: a view, a widened
/// half, or large elementwise work on broadcasts of much smaller tensors, such as all pairs of some
/// points.
std::vector<bool> left_in_run(const Graph& graph) {
  constexpr int64_t kMostGrowth = 1 << 20;
  std::vector<bool> is_left;
  // The elements of the largest tensor that each node is a view of, or elementwise work on.
  std::vector<int64_t> sources;
  for (NodeId id = 0; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    int64_t size = 0;
    for (const TensorType& type : node.results) size = std::max(size, element_count(type.shape));
    const bool is_view = node.op->family == ir::Family::View || node.op == &ops::kAsBytes;
    const bool is_mapped = is_view || node.op->family == ir::Family::Elementwise;
    int64_t source = is_mapped ? 0 : size;
    if (is_mapped) {
      for (const ir::Ref operand : node.operands) source = std::max(source, sources[operand.node]);
    }
    sources.push_back(std::min(source, size));
    is_left.push_back(is_view || is_widening(graph, node) || size - source > kMostGrowth);
  }
  return is_left;
}

/// Copies nodes of a graph, in their order, into a stage.
class StageBuilder {
 public:
  explicit StageBuilder(const Graph& source) : source_(source), stage_{Graph(source.name()), {}} {}

  /// Has the node's results come from the held arrays that start at `first`.
  void hold(NodeId id, HeldIndex first) {
    firsts_[id] = ir::node_count(stage_.graph);
    for (const TensorType& type : ir::node_at(source_, id).results) {
      // The name leaves out which array it is, so that like work on other weights is a like graph.
      stage_.graph.param("held" + std::to_string(stage_.sources.size()), type.shape, type.dtype);
      stage_.sources.push_back(first++);
    }
  }

  void copy(NodeId id) {
    const ir::Node& node = ir::node_at(source_, id);
    const ir::TagScope scope(stage_.graph, node.tags);
    if (node.op == &ir::kParam) {
      hold(id, node.attributes.integer("position"));
    } else if (node.op == &ir::kInput) {
      const TensorType& type = node.results.front();
      const Value input = stage_.graph.input("input" + std::to_string(id), type.shape, type.dtype);
      firsts_[id] = ir::ref_of(input).node;
    } else {
      firsts_[id] = ir::copy_into(stage_.graph, node, values_of(node.operands));
    }
  }

  Stage finish(const std::vector<ir::Ref>& outputs) {
    if (!outputs.empty()) stage_.graph.set_outputs(values_of(outputs));
    return std::move(stage_);
  }

 private:
  std::vector<Value> values_of(const std::vector<ir::Ref>& refs) const {
    std::vector<Value> values;
    values.reserve(refs.size());
    for (const ir::Ref ref : refs) {
      const NodeId first = firsts_.at(ref.node);
      const bool is_held = ir::node_at(stage_.graph, first).op == &ir::kParam;
      values.push_back(ir::value_at(
          stage_.graph, is_held ? ir::Ref{first + ref.result} : ir::Ref{first, ref.result}));
    }
    return values;
  }

  const Graph& source_;
  Stage stage_;
  /// Each node's copy, or the first of the parameters that hold its results.
  std::unordered_map<NodeId, NodeId> firsts_;
};

/// The nodes of `hoisted`, in sets that share no work on weights. The largest come last, and so are
/// prepared first, while there is most room for a weight beside its new form.
std::vector<std::vector<NodeId>> independent_sets(const Graph& graph,
                                                  const std::vector<Dependence>& dependence,
                                                  const std::vector<bool>& live,
                                                  const std::vector<NodeId>& hoisted) {
  std::vector<NodeId> parents(dependence.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto leader = [&](NodeId id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  for (NodeId id = 0; id < parents.size(); ++id) {
    if (!live[id] || dependence[id] != Dependence::Weights) continue;
    for (const ir::Ref operand : ir::node_at(graph, id).operands) {
      if (dependence[operand.node] == Dependence::Weights &&
          !is_given(ir::node_at(graph, operand.node))) {
        parents[leader(operand.node)] = leader(id);
      }
    }
  }
  std::map<NodeId, std::vector<NodeId>> by_leader;
  for (const NodeId id : hoisted) by_leader[leader(id)].push_back(id);
  std::vector<std::vector<NodeId>> sets;
  sets.reserve(by_leader.size());
  for (auto& [id, set] : by_leader) sets.push_back(std::move(set));
  std::ranges::sort(sets, {}, [&](const std::vector<NodeId>& set) {
    return std::pair(size_bytes(ir::node_at(graph, set.front()).results.front()), set.front());
  });
  return sets;
}

/// A stage whose outputs are the results of `roots`.
Stage preparation_of(const Graph& graph, const std::vector<NodeId>& roots) {
  std::vector<Value> results;
  for (const NodeId id : roots) {
    for (std::uint32_t result = 0; result < ir::node_at(graph, id).results.size(); ++result) {
      results.push_back(ir::value_at(graph, {id, result}));
    }
  }
  return stage_computing(results);
}

}  // namespace

Stage stage_computing(const std::vector<Value>& values) {
  const Graph graph = values.front().graph();
  std::vector<NodeId> nodes;
  std::unordered_set<NodeId> seen;
  const auto visit = [&](ir::Ref ref) {
    if (seen.insert(ref.node).second) nodes.push_back(ref.node);
  };
  std::vector<ir::Ref> outputs;
  for (const Value& value : values) visit(outputs.emplace_back(ir::ref_of(value)));
  // Visiting adds to the list.
  for (std::size_t next = 0; next < nodes.size();) {
    std::ranges::for_each(ir::node_at(graph, nodes[next++]).operands, visit);
  }
  std::sort(nodes.begin(), nodes.end());
  StageBuilder builder(graph);
  for (const NodeId id : nodes) builder.copy(id);
  return builder.finish(outputs);
}

Stages hoist(const Graph& graph, bool may_not_run, const FixedSpans& spans) {
  const std::vector<Dependence> dependence = dependences(graph, may_not_run, spans);
  const std::vector<bool> is_left = left_in_run(graph);
  std::vector<ir::Ref> outputs;
  std::vector<bool> in_run(dependence.size());
  for (const Value& output : graph.outputs()) {
    in_run[outputs.emplace_back(ir::ref_of(output)).node] = true;
  }
  std::vector<NodeId> hoisted;
  for (NodeId id = ir::node_count(graph); id-- > 0;) {
    const ir::Node& node = ir::node_at(graph, id);
    if (node.op == &ir::kInput || node.op->has_effect) in_run[id] = true;
    if (!in_run[id]) continue;
    if (dependence[id] == Dependence::Weights && !is_given(node) && !is_left[id]) {
      hoisted.push_back(id);
    } else {
      for (const ir::Ref operand : node.operands) in_run[operand.node] = true;
    }
  }

  std::vector<Stage> preparations;
  std::unordered_map<NodeId, HeldIndex> held;
  HeldIndex held_count = graph.params().size();
  for (const auto& roots : independent_sets(graph, dependence, ir::live_nodes(graph), hoisted)) {
    preparations.push_back(preparation_of(graph, roots));
    for (const NodeId id : roots) {
      held[id] = held_count;
      held_count += ir::node_at(graph, id).results.size();
    }
  }

  StageBuilder run(graph);
  for (NodeId id = 0; id < in_run.size(); ++id) {
    if (const auto found = held.find(id); found != held.end()) {
      run.hold(id, found->second);
    } else if (in_run[id]) {
      run.copy(id);
    }
  }
  return {run.finish(outputs), std::move(preparations)};
}

Stages without_hoisting(const Graph& graph) {
  std::vector<HeldIndex> sources(graph.params().size());
  std::iota(sources.begin(), sources.end(), 0);
  return {{graph, std::move(sources)}, {}};
}

}  // namespace adjoin::compiler
