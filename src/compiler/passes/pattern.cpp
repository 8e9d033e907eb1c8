#include "compiler/passes/pattern.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/passes/inspect.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler::pattern {
namespace {

using ir::operand_of;

bool test(const Pattern& pattern, const Value& value, const Match& match,
          const Continuation& next) {
  return pattern.test(without_reshapes(value), match, next);
}

bool is_number(const Value& value, double expected) {
  const double tolerance = value.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                                       : std::numeric_limits<float>::epsilon();
  const std::optional<double> actual = ops::uniform_value(value);
  if (!actual) return false;
  if (expected == std::round(expected)) return *actual == expected;
  return std::abs(*actual - expected) <= 2 * tolerance * std::abs(expected);
}

Pattern binary(const ir::OpDef& op, const Pattern& a, const Pattern& b, bool commutes = false) {
  return Pattern(
      [&op, a, b, commutes](const Value& value, const Match& match, const Continuation& next) {
        const auto in_order = [&](std::size_t first, std::size_t second) {
          const auto then = [&](const Match& partial) {
            return test(b, operand_of(value, second), partial, next);
          };
          return test(a, operand_of(value, first), match, std::cref(then));
        };
        return ir::is(value, op) && (in_order(0, 1) || (commutes && in_order(1, 0)));
      });
}

/// Goes on with `x` if the axes of `shape` that `is_along` picks form rows, and the same rows as
/// in the rest of the match.
bool test_along(const Shape& shape, const std::function<bool(std::int64_t)>& is_along,
                const Pattern& x, const Value& operand, Match match, const Continuation& next) {
  Rows rows;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (is_along(axis)) {
      if (rows.stride > 1) return false;
      rows.length *= shape[axis];
    } else if (rows.length > 1) {
      rows.stride *= shape[axis];
    }
  }
  if (match.rows.value_or(rows) != rows) return false;
  match.rows = rows;
  return test(x, operand, match, next);
}

/// The length of the rows, raised to `exponent`.
Pattern row_length(double exponent) {
  return Pattern([exponent](const Value& value, const Match& match, const Continuation& next) {
    return match.rows && is_number(value, std::pow(match.rows->length, exponent)) && next(match);
  });
}

}  // namespace

std::optional<Match> match(const Pattern& pattern, const Value& value) {
  std::optional<Match> found;
  test(pattern, value, {}, [&](const Match& complete) {
    found = complete;
    return true;
  });
  return found;
}

Pattern variable() {
  return Pattern([](const Value& value, const Match& match, const Continuation& next) {
    if (match.variable) return match.variable.is(value) && next(match);
    return next({value, match.number, match.rows});
  });
}

Pattern number(double expected) {
  return Pattern([expected](const Value& value, const Match& match, const Continuation& next) {
    return is_number(value, expected) && next(match);
  });
}

Pattern any_number() {
  return Pattern([](const Value& value, const Match& match, const Continuation& next) {
    const std::optional<double> actual = ops::uniform_value(value);
    return actual && next({match.variable, *actual, match.rows});
  });
}

Pattern unary(std::string_view name, const Pattern& x) {
  return Pattern([name, x](const Value& value, const Match& match, const Continuation& next) {
    return ir::node_of(value).op->name == name && test(x, operand_of(value, 0), match, next);
  });
}

Pattern operator+(const Pattern& a, const Pattern& b) { return binary(ops::kAdd, a, b, true); }
Pattern operator-(const Pattern& a, const Pattern& b) { return binary(ops::kSubtract, a, b); }
Pattern operator*(const Pattern& a, const Pattern& b) { return binary(ops::kMultiply, a, b, true); }
Pattern operator/(const Pattern& a, const Pattern& b) { return binary(ops::kDivide, a, b); }
Pattern power(const Pattern& x, double exponent) { return binary(ops::kPow, x, number(exponent)); }

Pattern operator|(const Pattern& a, const Pattern& b) {
  return Pattern([a, b](const Value& value, const Match& match, const Continuation& next) {
    return a.test(value, match, next) || b.test(value, match, next);
  });
}

Pattern row_reduction(const ir::OpDef& op, const Pattern& x) {
  return Pattern([&op, x](const Value& value, const Match& match, const Continuation& next) {
    if (!ir::is(value, op)) return false;
    const Value operand = operand_of(value, 0);
    const Axes& axes = ir::node_of(value).attributes.integers("axes");
    const auto is_reduced = [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; };
    return test_along(operand.shape(), is_reduced, x, operand, match, next);
  });
}

Pattern row_mean(const Pattern& x) {
  const Pattern total = row_reduction(ops::kReduceSum, x);
  return total / row_length(1) | total * row_length(-1);
}

Pattern spread(const Pattern& x) {
  return Pattern([x](const Value& value, const Match& match, const Continuation& next) {
    if (!ir::is(value, ops::kBroadcast)) return false;
    const Value operand = operand_of(value, 0);
    const auto is_stretched = [&](std::int64_t axis) { return operand.shape()[axis] == 1; };
    return test_along(value.shape(), is_stretched, x, operand, match, next);
  });
}

}  // namespace adjoin::compiler::pattern
