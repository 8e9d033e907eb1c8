#include "compiler/cones.hpp"

#include <algorithm>

#include "compiler/reads.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

constexpr int kMostShallowOperations = 6;

Cone cone_of(const Graph& graph, const ir::Node& node, const std::vector<Cone>& cones) {
  const ir::Family family = node.op->family;
  if (node.operands.empty()) {
    const bool is_tensor = is_given(node) && element_count(node.results.front().shape) > 1;
    return {.is_shallow = true, .tensors = is_tensor ? 1 : 0};
  }
  if (family == ir::Family::Reduction) {
    const bool is_empty = element_count(node.results.front().shape) == 0;
    return {.row_length = is_empty ? 0 : reduced_count(graph, node)};
  }
  if (family != ir::Family::Elementwise && family != ir::Family::View) return {};

  Cone cone{.is_shallow = !node.op->is_costly, .operations = family == ir::Family::View ? 0 : 1};
  for (const ir::Ref operand : node.operands) {
    const Cone& behind = cones[operand.node];
    cone.is_shallow = cone.is_shallow && behind.is_shallow;
    if (cone.is_shallow) {
      cone.operations += behind.operations;
      cone.tensors += behind.tensors;
    }
    if (family == ir::Family::Elementwise || node.op == &ops::kReshape) {
      cone.row_length = std::max(cone.row_length, behind.row_length);
    }
  }
  cone.is_shallow =
      cone.is_shallow && cone.operations <= kMostShallowOperations && cone.tensors <= 1;
  return cone;
}

}  // namespace

std::vector<Cone> cones_of(const Graph& graph, const std::vector<bool>& live) {
  std::vector<Cone> cones(live.size());
  for (ir::NodeId id = 0; id < live.size(); ++id) {
    if (live[id]) cones[id] = cone_of(graph, ir::node_at(graph, id), cones);
  }
  return cones;
}

bool is_given(const ir::Node& node) {
  return node.op == &ir::kInput || node.op == &ir::kParam || node.op == &ir::kConstant;
}

}  // namespace adjoin::compiler
