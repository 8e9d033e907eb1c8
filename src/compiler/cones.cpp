#include "compiler/cones.hpp"

#include <algorithm>

#include "compiler/halves.hpp"
#include "compiler/reads.hpp"
#include "ops/blocks.hpp"
#include "ops/complex.hpp"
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
  if (node.op == &ops::kAsPairs || node.op == &ops::kAsBytes)
    return {.is_shallow = true, .tensors = 1};
  if (family == ir::Family::Reduction) {
    const bool is_empty = element_count(node.results.front().shape) == 0;
    return {.row_length = is_empty ? 0 : reduced_count(graph, node)};
  }
  if (family != ir::Family::Elementwise && family != ir::Family::View) return {};
  if (is_widening(graph, node)) {
    const ir::Node& half = ir::node_at(graph, node.operands.front().node);
    if (is_narrowing(graph, half) && is_product(ir::node_at(graph, half.operands.front().node))) {
      return {.is_shallow = true, .tensors = 1, .reads_half = true};
    }
  }

  Cone cone{.is_shallow = !node.op->is_costly, .operations = family == ir::Family::View ? 0 : 1};
  cone.reads_half = std::ranges::any_of(
      node.operands, [&](ir::Ref operand) { return cones[operand.node].reads_half; });
  for (const ir::Ref operand : node.operands) {
    const Cone& behind = cones[operand.node];
    cone.is_shallow = cone.is_shallow && behind.is_shallow;
    if (cone.is_shallow) {
      cone.operations += behind.operations;
      // Adding a bias again costs less than storing the sum as f32.
      const bool is_bias = cone.reads_half && !behind.reads_half &&
                           ir::node_at(graph, operand.node).op == &ops::kBroadcast;
      if (!is_bias) cone.tensors += behind.tensors;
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

bool is_product(const ir::Node& node) {
  return node.op->precision_class == ir::PrecisionClass::Product && node.results.size() == 1 &&
         !node.op->is_external;
}

bool is_given(const ir::Node& node) {
  return node.op == &ir::kInput || node.op == &ir::kParam || node.op == &ir::kConstant;
}

}  // namespace adjoin::compiler
