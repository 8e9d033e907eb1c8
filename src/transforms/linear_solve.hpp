// The implicit rule that all linear solves share: the derivative of x = A⁻¹ b is another solve,
// dx = A⁻¹ (db - dA x), so no solver is ever differentiated. It holds to every order, in both
// modes, and under vmap.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "adjoin/graph.hpp"

namespace adjoin::transforms {

/// A square system, as functions of a value of the type of b. Each is traced once, and may use any
/// value around it. All the work that it does is repeated by each solve, so compute factors and
/// preconditioners beforehand, from `stop_gradient` of the matrix if they have no derivative.
struct LinearSystem {
  using Map = std::function<Value(const Value&)>;

  /// A x. Derivatives see the system through this function alone, and run it only for dA x.
  Map multiply;
  /// A⁻¹ b, and then any auxiliary results, such as a solver's status. Those have no derivative.
  std::function<std::vector<Value>(const Value&)> solve;
  /// A⁻ᵀ b, for cotangents. Null says that A is symmetric; its tangents need not be.
  Map solve_transposed = nullptr;
  /// A⁻¹ b, for tangents, where `solve` would not do: it starts from a guess at x, say, or leaves
  /// a failure to whoever reads its status. Null stands for `solve`.
  Map solve_tangent = nullptr;
};

/// The results of `system.solve(b)`. A solver may have effects, such as a warning: they happen if
/// its solution is needed. The graph of `b` must see every value that the system uses: see
/// `ir::brought_together`. `operation` is the name that errors give.
std::vector<Value> linear_solve(std::string_view operation, const LinearSystem& system,
                                const Value& b);

}  // namespace adjoin::transforms
