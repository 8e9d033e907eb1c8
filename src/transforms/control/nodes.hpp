// The primitives `scan`, `while_loop` and `cond`. A body has an input for each of its node's
// operands, and an output for each result.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "transforms/bodies.hpp"

namespace adjoin::transforms {

/// What an input or an output of a loop's body is. They may come in any order.
enum class Role : std::uint8_t {
  Invariant,  ///< An input that is the same in every step.
  Carry,      ///< The n-th such output is the next step's n-th such input.
  Slice,      ///< One position along the first axis of an operand or a result.
};

struct Loop {
  static constexpr std::int64_t kUnbounded = std::numeric_limits<std::int64_t>::max();

  struct Carry {
    std::size_t input = 0;
    std::size_t output = 0;
  };

  Graph body;
  std::vector<Role> inputs;
  std::vector<Role> outputs;
  /// The number of steps, or a conditional loop's bound on it.
  std::int64_t length = 0;
  bool is_reversed = false;
  /// Whether a step runs only while the first carry, a scalar bool, holds. There are then no
  /// slices.
  bool is_conditional = false;
  /// Whether only derivative rules wrote the work on the carries, so that a back end may choose the
  /// order of its sums and fuse their products.
  bool may_regroup = false;

  static Loop of(const ir::Attributes& attributes);
  std::vector<Carry> carries() const;
  /// A loop that takes as many steps, in the same direction, and may regroup if this one may.
  Loop with(Graph new_body, std::vector<Role> new_inputs, std::vector<Role> new_outputs) const;
};

/// The bodies of a `cond`, indexed by its first operand, a scalar bool.
using Branches = std::array<Graph, 2>;

Branches branches_of(const ir::Attributes& attributes);

// A node has an effect if one of its bodies does, so each of these is two operations.
bool is_loop(const ir::OpDef& op);
bool is_cond(const ir::OpDef& op);
inline bool is_control_flow(const ir::OpDef& op) { return is_loop(op) || is_cond(op); }

/// A carry that the body hands on unchanged becomes an invariant.
std::vector<Value> apply_loop(const Graph& target, Loop loop, std::vector<Value> operands);
std::vector<Value> apply_cond(const Graph& target, const Branches& branches,
                              std::span<const Value> operands);

/// For `explain`: "scan of 100 steps".
std::string describe(const ir::Node& node);

/// Whether running the node on values that it was not meant for could raise an error, never end or
/// be noticed.
bool may_misbehave(const ir::Node& node);
bool may_misbehave(const Graph& body);

/// `body` without the nodes that have only an effect, at any depth. One with results stays.
Graph without_effects(const Graph& body);

// Building bodies

using BodyDefinition = std::function<std::vector<Value>(Graph& body, const std::vector<Value>&)>;

/// A body with an input like each of `examples`, and the outputs that `define` gives for them.
Graph make_body(const std::string& name, std::span<const Value> examples,
                const BodyDefinition& define);

/// The items whose flag is `wanted`.
template <class Items>
auto pick(const Items& items, const Flags& flags, bool wanted = true) {
  std::vector<typename Items::value_type> picked;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] == wanted) picked.push_back(items[i]);
  }
  return picked;
}

template <class Item>
std::vector<Item> join(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The inverse of `pick`. Where a list runs out, null values follow.
std::vector<Value> interleave(const Flags& flags, std::span<const Value> flagged,
                              std::span<const Value> others = {});

Flags with_role(const std::vector<Role>& roles, Role role, bool wanted = true);

}  // namespace adjoin::transforms
