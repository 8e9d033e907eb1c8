// Making a transform's flags agree: between the steps of a loop, and between two branches.
#pragma once

#include <array>

#include "transforms/control/nodes.hpp"

namespace adjoin::transforms {

inline const Flags& output_flags(const FlaggedBody& result) { return result.outputs; }
inline const Flags& output_flags(const SplitBody& result) { return result.is_linear; }

/// Calls `transform(at_least)`, which reads `inputs`, and flags more of those until each carry is
/// flagged on both sides or on neither.
template <class Transform>
auto over_carries(const Loop& loop, Flags& inputs, const Transform& transform) {
  const std::vector<Loop::Carry> carries = loop.carries();
  for (;;) {
    Flags at_least(loop.outputs.size());
    for (const auto [input, output] : carries) at_least[output] = inputs[input];
    auto result = transform(at_least);
    const Flags before = inputs;
    for (const auto [input, output] : carries) inputs[input] = output_flags(result)[output];
    if (inputs == before) return result;
  }
}

/// `transform(branch, at_least)` of both branches of a `cond`, with the same outputs flagged.
template <class Transform>
auto over_branches(const ir::Attributes& attributes, const Transform& transform) {
  const auto [if_false, if_true] = branches_of(attributes);
  auto first = transform(if_false, Flags());
  auto second = transform(if_true, output_flags(first));
  if (output_flags(first) != output_flags(second))
    first = transform(if_false, output_flags(second));
  return std::array{std::move(first), std::move(second)};
}

}  // namespace adjoin::transforms
