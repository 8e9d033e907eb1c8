#include "backends/cpu/schedules/survey.hpp"

#include <algorithm>
#include <vector>

#include "compiler/elementwise.hpp"
#include "compiler/halves.hpp"
#include "compiler/reads.hpp"
#include "ir/search.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::cpu {
namespace {

using transforms::Loop;

/// Scalar code wins if it takes no more instructions than starting a kernel or two, plus this many
/// for each instruction that vector code would take.
constexpr int64_t kInstructionsOfAStep = 512;
constexpr int64_t kMostElementsPerVector = 8;
/// This bounds the time to compile.
constexpr int64_t kMostInstructions = 8192;
constexpr int64_t kCostlyInstructions = 24;
/// A shorter loop does not repay the time to compile a second version.
constexpr int64_t kFewestStepsToSpeculate = 1024;

}  // namespace

bool is_assembled(const ir::OpDef& op) { return &op == &ops::kPad || &op == &ops::kConcat; }

bool Survey::is_small() const {
  return is_supported_ && scalar_ <= kMostInstructions &&
         scalar_ <= kInstructionsOfAStep + (kMostElementsPerVector * vector_);
}

void Survey::count(const TensorType& type, int64_t cost) {
  scalar_ += std::min(element_count(type.shape), kMostInstructions + 1) * cost;
}

void Survey::visit_bodies(const ir::Node& node) {
  if (transforms::is_loop(*node.op)) {
    const Loop loop = Loop::of(node.attributes);
    is_long_ = is_long_ || loop.length >= kFewestStepsToSpeculate;
    visit(loop.body);
  } else {
    for (const Graph& branch : transforms::branches_of(node.attributes)) visit(branch);
  }
}

void Survey::visit(const Graph& body) {
  const std::vector<bool> is_live = ir::live_nodes(body);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    if (is_live[id]) visit(body, ir::node_at(body, id));
  }
  for (const Value& output : body.outputs()) count(output.type());
}

void Survey::visit(const Graph& body, const ir::Node& node) {
  const ir::OpDef& op = *node.op;
  if (&op == &ir::kInput || &op == &ops::kBarrier || op.family == ir::Family::View) return;
  has_guarded_product_ = has_guarded_product_ || &op == &ops::kMultiplyOrZero;
  has_check_ = has_check_ || &op == &ops::kCheckIndex || compiler::is_range_check(&op);
  const int64_t cost = op.is_costly ? kCostlyInstructions : 1;
  vector_ += cost;
  for (const TensorType& type : node.results) count(type, cost);

  if (transforms::is_control_flow(op)) {
    visit_bodies(node);
    // Operands that are views are written out, and the others are in memory or counted already.
    for (const ir::Ref operand : node.operands) {
      if (!ir::is_leaf(ir::node_at(body, operand.node))) count(ir::type_of(body, operand));
    }
  } else if (compiler::combiner_of(op) != nullptr || ops::is_scatter(&op)) {
    count(ir::type_of(body, node.operands.back()));
  } else if (op.family != ir::Family::Elementwise && !is_assembled(op) && &op != &ops::kGather &&
             &op != &ir::kConstant && &op != &ops::kIota) {
    is_supported_ = false;
  }
}

}  // namespace adjoin::cpu
