#include "ops/tangents.hpp"

#include <cmath>

#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::ops {

Value scale(const Value& tangent, const Value& slope) {
  if (!tangent) return {};
  if (uniform_value(slope) == 1.0) return tangent;
  if (uniform_value(tangent) == 1.0) return slope;
  const bool is_plain = is_ordinary_constant(slope) || is_ordinary_constant(tangent);
  return ir::apply(is_plain ? kMultiply : kMultiplyOrZero, {tangent, slope});
}

Value add_tangents(const Value& a, const Value& b) {
  if (a && b) return a + b;
  return a ? a : b;
}

Value subtract_tangents(const Value& a, const Value& b) {
  if (!b) return a;
  return a ? a - b : -b;
}

Value or_zeros(const Value& tangent, const Value& primal) {
  return tangent ? tangent : zeros_like(primal);
}

bool is_ordinary_constant(const Value& x) {
  const std::optional<double> number = uniform_value(x);
  return number && std::isfinite(*number) && *number != 0;
}

std::vector<Value> linear_jvp(const ir::Call& call, std::span<const Value> /*results*/,
                              std::span<const Value> tangents) {
  std::vector<Value> operands(call.operands.begin(), call.operands.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (is_inexact(operands[i].dtype())) operands[i] = or_zeros(tangents[i], operands[i]);
  }
  return ir::apply_all(call.op, operands, call.attributes);
}

}  // namespace adjoin::ops
