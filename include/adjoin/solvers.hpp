// Iterative solvers of linear systems and least squares: see docs/solvers.md.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "adjoin/export.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/sparse.hpp"

namespace adjoin::sparse {

/// A linear function of a vector. It is traced once, and may use any value around it.
using LinearFunction = std::function<Value(const Value&)>;

/// A matrix, or a function that multiplies a vector by one.
class LinearOperator {
 public:
  LinearOperator(CSR matrix) : content_(std::move(matrix)) {}
  template <class Callable>
    requires std::is_invocable_r_v<Value, const Callable&, const Value&>
  LinearOperator(Callable multiply) : content_(LinearFunction(std::move(multiply))) {}

  const std::variant<CSR, LinearFunction>& content() const { return content_; }

 private:
  std::variant<CSR, LinearFunction> content_;
};

/// All but the first need a CSR matrix. A run throws ArgumentError, which names the row, if one
/// meets a zero diagonal or a pivot that it cannot use.
enum class Preconditioner : std::uint8_t {
  None,
  Jacobi,
  IC0,   ///< Incomplete Cholesky on the pattern of the lower triangle.
  ILU0,  ///< Incomplete LU on the matrix's pattern.
};

struct SolverOptions {
  /// Ten times the number of unknowns if absent. This and the tolerances are scalars.
  std::optional<Operand> max_iter = std::nullopt;
  /// A solve has converged when ‖b - A x‖ ≤ max(tol ‖b‖, atol).
  Operand tol = 1e-5;
  Operand atol = 0;
  /// A first guess, or null for zeros.
  Value x0 = {};
  /// A function approximates A⁻¹ times a vector. If absent, `pcg` takes Jacobi and the others none.
  /// `lsqr` accepts none.
  std::optional<std::variant<Preconditioner, LinearFunction>> preconditioner = std::nullopt;
  /// For `gmres`: the iterations between restarts, and so the vectors that it stores.
  std::int64_t restart = 20;
};

enum class SolveStatus : std::uint8_t {
  Converged,
  MaxIter,
  Stagnated,
  NonpositiveCurvature,
  Breakdown,
  Nonfinite,
};

/// "converged", "max_iter", "nonpositive_curvature" and so on.
ADJOIN_API std::string_view status_name(SolveStatus status);

/// Scalars, or vectors with an element for each column of b. They have no derivative.
struct SolveInfo {
  Value converged;
  /// i64
  Value iterations;
  /// ‖b - A x‖, computed from the x that is returned.
  Value residual;
  /// A SolveStatus, as i32.
  Value status;
};

// Each solver takes a vector b, or a matrix whose columns are solved one by one. It fills `info` if
// that is given, and otherwise warns of a solve that does not converge. Derivatives are further
// solves, which always warn.

/// Conjugate gradients, for a symmetric positive definite A.
ADJOIN_API Value cg(const LinearOperator& a, const Value& b, const SolverOptions& options = {},
                    SolveInfo* info = nullptr);
ADJOIN_API Value pcg(const LinearOperator& a, const Value& b, const SolverOptions& options = {},
                     SolveInfo* info = nullptr);
/// These two take any square A.
ADJOIN_API Value bicgstab(const LinearOperator& a, const Value& b,
                          const SolverOptions& options = {}, SolveInfo* info = nullptr);
ADJOIN_API Value gmres(const LinearOperator& a, const Value& b, const SolverOptions& options = {},
                       SolveInfo* info = nullptr);
/// Of the x that minimise ‖b - A x‖, the nearest to `x0`. It has also converged when
/// ‖Aᵀ r‖ ≤ tol ‖A‖ ‖r‖ for the residual r. A function that is not square needs an `x0`.
ADJOIN_API Value lsqr(const LinearOperator& a, const Value& b, const SolverOptions& options = {},
                      SolveInfo* info = nullptr);

/// Called by the thread that runs the program. If it throws, so does the run.
using WarningHandler = std::function<void(std::string_view message)>;

/// Sets the process's handler, and returns the one before. A null one prints to standard error.
ADJOIN_API WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace adjoin::sparse
