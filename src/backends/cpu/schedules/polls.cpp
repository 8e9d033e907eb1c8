#include "backends/cpu/schedules/polls.hpp"

#include <algorithm>
#include <bit>

#include "ir/graph.hpp"

namespace adjoin::cpu {
namespace {

constexpr std::uint64_t kInstructionsBetweenPolls = std::uint64_t{1} << 28;
/// Even a step without instructions of its own waits for the one before.
constexpr int64_t kFewestInstructions = 16;

}  // namespace

Polls::Polls(kernel::Builder& builder, int64_t instructions)
    : builder_(builder),
      period_(static_cast<int64_t>(
          std::bit_floor(kInstructionsBetweenPolls / std::max(instructions, kFewestInstructions)))),
      steps_(builder.constant({DType::I64}, 0)) {}

int64_t Polls::weight_of_step(const Graph& body) const {
  int64_t weight = 1;
  for (ir::NodeId id = 0; id < ir::node_count(body); ++id) {
    const ir::Node& node = ir::node_at(body, id);
    if (transforms::is_loop(*node.op)) {
      const transforms::Loop loop = transforms::Loop::of(node.attributes);
      const int64_t inner = weight_of_step(loop.body);
      if (is_brief(loop.length, inner)) weight += loop.length * inner;
    } else if (transforms::is_control_flow(*node.op)) {
      for (const Graph& branch : transforms::branches_of(node.attributes)) {
        weight += weight_of_step(branch) - 1;
      }
    }
  }
  return weight;
}

kernel::Expr Polls::after_step_of(const transforms::Loop& loop) const {
  const int64_t weight = weight_of_step(loop.body);
  if (is_brief(loop.length, weight)) return {};
  const kernel::Expr steps = steps_.get() + weight;
  steps_.set(steps);
  const kernel::Expr is_due = (steps & (period_ - 1)) < weight;
  return builder_.emit({kernel::Opcode::Poll, {DType::Bool}, {is_due.id(), -1, -1}});
}

}  // namespace adjoin::cpu
