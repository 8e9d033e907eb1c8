// Arithmetic on tangents and cotangents, for derivative rules. A null value is a symbolic zero.
#pragma once

#include <span>
#include <vector>

#include "ir/op.hpp"

namespace adjoin::ops {

/// `tangent * slope`, both of one type. Where the tangent is 0 so is the product, whatever the
/// slope: this is what keeps a branch that `where` does not take out of a derivative.
Value scale(const Value& tangent, const Value& slope);

Value add_tangents(const Value& a, const Value& b);
Value subtract_tangents(const Value& a, const Value& b);

/// `tangent`, or zeros like `primal` in place of a symbolic zero.
Value or_zeros(const Value& tangent, const Value& primal);

/// Whether `x` is a constant that is neither 0, infinite nor NaN.
bool is_ordinary_constant(const Value& x);

/// The jvp rule of an operation that is linear in all its inexact operands together: the same
/// operation on their tangents.
std::vector<Value> linear_jvp(const ir::Call& call, std::span<const Value> results,
                              std::span<const Value> tangents);

}  // namespace adjoin::ops
