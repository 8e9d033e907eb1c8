#include "compiler/passes/merge_products.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "adjoin/ops.hpp"
#include "base/integers.hpp"
#include "compiler/halves.hpp"
#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::compiler {
namespace {

using ir::NodeId;

/// A product that is merged with others. Its values are those of the source graph.
struct Member {
  Value weights;
  int64_t columns = 0;
  /// One row, or no value.
  Value bias;
  NodeId product = 0;
  /// The node that becomes a slice of the merged result: the product, or its sum with the bias.
  NodeId result = 0;
};

using Group = std::vector<Member>;

/// Whether EarlyCopies cannot make the node.
bool stays_in_place(const ir::Node& node) {
  return node.op == &ir::kCapture || node.op == &ops::kBarrier || node.results.size() != 1;
}

NodeId id_of(const Value& value) { return ir::ref_of(value).node; }

/// The row that `addend` repeats, if it is one of `width` elements.
Value repeated_row(const Value& addend, int64_t width) {
  const Value row = ir::is(addend, ops::kBroadcast) ? ir::operand_of(addend, 0) : addend;
  return row.rank() > 0 && row.size() == width && row.extent(-1) == width ? row : Value();
}

/// All of a product but its weights: the operation, its attributes, its matrix and any step.
using Likeness = std::tuple<std::string_view, std::string, NodeId, std::uint32_t, NodeId>;

Likeness likeness_of(const ir::Node& product) {
  const ir::Ref matrix = product.operands[0];
  return {product.op->name, to_string(product.attributes), matrix.node, matrix.result,
          product.operands.size() > 2 ? product.operands[2].node : 0};
}

/// The products of matrices with weights, grouped by the matrix. No group has just one.
std::vector<Group> find_groups(const Graph& graph) {
  const std::vector<bool> fixed = fixed_nodes(graph, stays_in_place);
  const std::vector<int> uses = use_counts(graph);
  std::map<NodeId, Member> members;
  for (NodeId id = 0; id < uses.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (uses[id] == 0 || fixed[id]) continue;
    if ((node.op == &ops::kDot || ops::is_quantized_product(node.op)) &&
        node.results[0].shape.size() == 2 && !node.tags.is_pinned && fixed[node.operands[1].node]) {
      members[id] = {.weights = ir::value_at(graph, node.operands[1]),
                     .columns = node.results[0].shape[1],
                     .product = id,
                     .result = id};
    }
    if (node.op != &ops::kAdd) continue;
    const bool bias_is_first = fixed[node.operands[0].node];
    const Value addend = ir::value_at(graph, node.operands[bias_is_first ? 0 : 1]);
    const Value term = ir::value_at(graph, node.operands[bias_is_first ? 1 : 0]);
    const auto found = members.find(id_of(without_reshapes(term)));
    if (found == members.end() || !fixed[id_of(addend)]) continue;
    if (uses[id_of(term)] > 1 || uses[found->first] > 1) continue;
    Member& member = found->second;
    member.bias = repeated_row(addend, member.columns);
    if (member.bias) member.result = id;
  }

  std::map<Likeness, Group> by_matrix;
  for (const auto& [id, member] : members) {
    by_matrix[likeness_of(ir::node_at(graph, id))].push_back(member);
  }
  std::vector<Group> groups;
  for (auto& [matrix, group] : by_matrix) {
    if (group.size() > 1) groups.push_back(std::move(group));
  }
  return groups;
}

/// Copies values that depend on parameters alone into the new graph. A group needs all its weights
/// at its first product, and the source may compute some of them later than that.
class EarlyCopies {
 public:
  explicit EarlyCopies(Graph target) : target_(std::move(target)), params_(target_.params()) {}

  Value of(const Value& value) {
    const Graph source = value.graph();
    std::vector<NodeId> pending = {id_of(value)};
    while (!pending.empty()) {
      const NodeId id = pending.back();
      const ir::Node& node = ir::node_at(source, id);
      std::vector<Value> operands;
      for (const ir::Ref operand : node.operands) {
        const auto found = copies_.find(operand.node);
        if (found == copies_.end()) {
          pending.push_back(operand.node);
        } else {
          operands.push_back(found->second);
        }
      }
      if (operands.size() < node.operands.size()) continue;
      copies_.emplace(id, copy(node, operands));
      pending.pop_back();
    }
    return copies_.at(id_of(value));
  }

 private:
  Value copy(const ir::Node& node, const std::vector<Value>& operands) const {
    if (node.op == &ir::kParam) return params_[node.attributes.integer("position")];
    if (operands.empty()) return ir::apply_source(target_, *node.op, node.attributes);
    return ir::apply(*node.op, operands, node.attributes);
  }

  Graph target_;
  std::vector<Value> params_;
  std::unordered_map<NodeId, Value> copies_;
};

/// Weights that are all stored as one kind of half stay so.
Value side_by_side(const std::vector<Value>& weights) {
  std::vector<Value> halves;
  for (const Value& matrix : weights) {
    const Value& half = halves.emplace_back(as_stored(matrix));
    if (!half || half.dtype() != halves.front().dtype()) return concat(weights, 1);
  }
  return astype(concat(halves, 1), DType::F32);
}

/// The matrix of `first` times all the weights of `group`, plus all its biases.
Value merged_product(const ir::Call& first, const Group& group, EarlyCopies& copies) {
  const Value& matrix = first.operands[0];
  std::vector<Value> weights;
  for (const Member& member : group) weights.push_back(copies.of(member.weights));
  std::vector<Value> operands(first.operands.begin(), first.operands.end());
  operands[1] = &first.op == &ops::kDot ? side_by_side(weights) : concat(weights);
  Value product = ir::apply(first.op, operands, first.attributes);
  if (std::ranges::none_of(group, [](const Member& member) { return bool(member.bias); })) {
    return product;
  }
  std::vector<Value> biases;
  for (const Member& member : group) {
    const Shape row = {member.columns};
    // Adding -0 changes no number.
    biases.push_back(member.bias ? reshape(copies.of(member.bias), row)
                                 : full(matrix.graph(), row, -0.0, matrix.dtype()));
  }
  return product + concat(biases);
}

}  // namespace

Graph merge_products(const Graph& graph) {
  const std::vector<Group> groups = find_groups(graph);
  if (groups.empty()) return graph;
  std::unordered_map<NodeId, const Group*> group_starting_at;
  for (const Group& group : groups) group_starting_at[group.front().product] = &group;

  std::optional<EarlyCopies> copies;
  std::unordered_map<NodeId, Value> slices;
  return ir::rewrite(
      graph, [&](const Graph& target, NodeId id, const ir::Call& call) -> ir::Replacement {
        if (const auto found = group_starting_at.find(id); found != group_starting_at.end()) {
          if (!copies) copies.emplace(target);
          const Value merged = merged_product(call, *found->second, *copies);
          int64_t start = 0;
          for (const Member& member : *found->second) {
            const int64_t stop = start + member.columns;
            slices[member.result] = slice(merged, {{}, {start, stop}});
            start = stop;
          }
        }
        const auto found = slices.find(id);
        if (found == slices.end()) return std::nullopt;
        return std::vector{reshape(found->second, ir::node_at(graph, id).results[0].shape)};
      });
}

}  // namespace adjoin::compiler
