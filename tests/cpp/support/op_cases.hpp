// How to exercise each primitive and composite. An operation with no case fails the suite.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "adjoin/adjoin.hpp"
#include "support/devices.hpp"

namespace adjoin::test {

/// A graph under construction, with an array for each of its inputs.
struct Example {
  Graph graph;
  std::vector<Array> arguments;
  std::vector<Value> outputs;
  Random random{1};
  /// Of the inputs that `data` makes.
  DType dtype = DType::F64;
  /// The widest float that a case may convert to.
  DType widest = DType::F64;

  Value input(const Array& array);
  /// An input of `dtype`.
  Value data(const Shape& shape, double low = -3, double high = 3);
  /// An i64 input, from `low` to `high`.
  Value indices(const Shape& shape, double low, double high);
  Value mask(const Shape& shape);
};

struct OpCase {
  std::string_view name;
  /// Applies the operation in several ways, to new inputs. Throws DTypeError if the operation does
  /// not take the example's dtype.
  std::function<std::vector<Value>(Example&)> apply;
  /// For an elementwise operation: applies it to every combination of special values.
  std::function<Value(Example&)> apply_to_special_values = nullptr;
  /// How far a float may be from the evaluator's, in units of its dtype's epsilon: relative to the
  /// float, and absolutely. Without either, the bits must be equal.
  Tolerance epsilons = {};
};

const std::vector<OpCase>& op_cases();

}  // namespace adjoin::test
