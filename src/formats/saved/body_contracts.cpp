// The contracts of the operations that hold graphs.
#include <algorithm>
#include <limits>

#include "formats/saved/contracts.hpp"
#include "ops/operands.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::formats::saved {
namespace {

using std::int64_t;
using transforms::Loop;
using transforms::Role;
using Types = std::vector<TensorType>;

// Files hold these numbers.
static_assert(static_cast<int>(Role::Invariant) == 0 && static_cast<int>(Role::Carry) == 1 &&
              static_cast<int>(Role::Slice) == 2);

Loop checked_loop(const Candidate& node, bool is_conditional) {
  const auto are_from = [&](std::string_view attribute, Role first) {
    return std::ranges::all_of(node.attributes.integers(attribute), [&](int64_t role) {
      return role >= static_cast<int64_t>(first) && role <= static_cast<int64_t>(Role::Slice);
    });
  };
  node.require(are_from("inputs", Role::Invariant) && are_from("outputs", Role::Carry),
               "a role for each input and output");
  node.integer("length", 1, Loop::kUnbounded);
  node.flag("reversed");
  node.require(node.flag("conditional") == is_conditional, "a while_loop alone to be conditional");
  return Loop::of(node.attributes);
}

void require_inputs(const Candidate& node, std::string_view attribute, const Types& types) {
  if (ops::types_of(node.attributes.graph(attribute).inputs()) == types) return;
  node.require(false, fmt::format("operands that fit the inputs of {}", attribute));
}

Types outputs_of(const Candidate& node, std::string_view attribute) {
  return ops::types_of(node.attributes.graph(attribute).outputs());
}

}  // namespace

void check_scan(Candidate& node) { checked_loop(node, false); }

void check_while_loop(Candidate& node) {
  const Loop loop = checked_loop(node, true);
  const std::size_t first = std::ranges::find(loop.inputs, Role::Carry) - loop.inputs.begin();
  node.require(first < std::min(loop.inputs.size(), node.operands.size()), "a carry");
  node.require_type(first, {{}, DType::Bool});
  node.require(std::ranges::count(loop.inputs, Role::Slice) == 0 &&
                   std::ranges::count(loop.outputs, Role::Slice) == 0,
               "no slices");
}

void check_checkpoint(Candidate& node) {
  node.flag("is_repeat");
  require_inputs(node, "body", ops::types_of(node.operands));
}

void check_custom_call(Candidate& node) {
  const std::size_t inputs = ir::input_count(node.attributes.graph("body"));
  node.require(inputs <= node.operands.size(), "an operand for each input of the body");
  const int64_t arguments = node.integer("arguments", 1, static_cast<int64_t>(inputs));
  const std::vector<int64_t>& sizes = node.attributes.integers("batch_sizes");
  node.require(sizes.size() <= std::numeric_limits<int64_t>::digits &&
                   std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }),
               "at most 63 batch sizes, none negative");
  if (!node.has("rule")) return;
  // The rule is batched only when it is applied, and its types are checked then.
  node.require(ir::input_count(node.attributes.graph("rule")) ==
                       (2 * arguments) + node.operands.size() - inputs &&
                   outputs_of(node, "rule").size() == 2 * outputs_of(node, "body").size(),
               "a rule that takes and gives values and their tangents");
}

void check_custom_tangents(Candidate& node) {
  Types expected = outputs_of(node, "backward");
  const Types inputs = ops::types_of(node.attributes.graph("backward").inputs());
  const int64_t captures = std::ssize(node.operands) - std::ssize(expected);
  node.require(captures >= 0 && captures <= std::ssize(inputs), "tangents, and then captures");
  expected.insert(expected.end(), inputs.end() - captures, inputs.end());
  node.require(ops::types_of(node.operands) == expected, "operands that fit backward");
}

void check_linear_solve(Candidate& node) {
  node.flag("is_transposed");
  const Types types = ops::types_of(node.operands);
  for (const std::string_view attribute : {"body", "again", "transposed", "multiply"}) {
    require_inputs(node, attribute, types);
    const Types outputs = outputs_of(node, attribute);
    node.require(
        !outputs.empty() && outputs[0] == types[0] && (outputs.size() == 1 || attribute == "body"),
        "bodies that give the type of the right-hand side");
  }
}

}  // namespace adjoin::formats::saved
