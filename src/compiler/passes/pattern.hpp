// Patterns over values, written as formulas. Matching looks through reshapes, and tries both
// orders of a sum or a product.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "ir/graph.hpp"

namespace adjoin::compiler::pattern {

/// Rows of a tensor in terms that no reshape changes: each has `length` elements, `stride` apart.
struct Rows {
  std::int64_t length = 1;
  std::int64_t stride = 1;

  bool operator==(const Rows&) const = default;
};

/// What a pattern has learned of the value that it matches.
struct Match {
  /// What `variable` stands for, in any shape.
  Value variable = {};
  /// What `any_number` stands for.
  double number = 0;
  /// What every reduction and `spread` is along.
  std::optional<Rows> rows = std::nullopt;
};

/// Matches the rest of the pattern. If it fails, the caller tries its next alternative.
using Continuation = std::function<bool(const Match&)>;

/// Copies share their parts, so a formula may repeat one freely.
class Pattern {
 public:
  using Test = std::function<bool(const Value&, const Match&, const Continuation&)>;

  explicit Pattern(Test test) : test_(std::make_shared<const Test>(std::move(test))) {}

  bool test(const Value& value, const Match& match, const Continuation& next) const {
    return (*test_)(value, match, next);
  }

 private:
  std::shared_ptr<const Test> test_;
};

std::optional<Match> match(const Pattern& pattern, const Value& value);

/// Any value, but the same one throughout a pattern.
Pattern variable();
/// A constant that is `expected`, to the precision of its dtype.
Pattern number(double expected);
Pattern any_number();

/// The elementwise primitive called `name`.
Pattern unary(std::string_view name, const Pattern& x);
Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
Pattern operator/(const Pattern& a, const Pattern& b);
Pattern power(const Pattern& x, double exponent);
/// Either pattern.
Pattern operator|(const Pattern& a, const Pattern& b);

/// One value for each row of `x`.
Pattern row_reduction(const ir::OpDef& op, const Pattern& x);
Pattern row_mean(const Pattern& x);
/// A value for each row, broadcast along the row.
Pattern spread(const Pattern& x);

}  // namespace adjoin::compiler::pattern
