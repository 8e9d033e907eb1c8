// The jvp rule of an elementwise function that is given by its slope.
#pragma once

#include <span>
#include <vector>

#include "ir/op.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {

/// What a slope is written in terms of: one operand of a function, its other operand if it has
/// two, and its result.
struct Point {
  const Value& x;
  const Value& other;
  const Value& y;
};

/// For a function of one operand, or a symmetric one of two.
template <class Slope>
std::vector<Value> slope_jvp(const ir::Call& call, std::span<const Value> results,
                             std::span<const Value> tangents) {
  Value tangent;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i]) continue;
    const Point at{call.operands[i], call.operands[tangents.size() - 1 - i], results[0]};
    tangent = add_tangents(tangent, scale(tangents[i], Slope()(at)));
  }
  return {tangent};
}

}  // namespace adjoin::ops
