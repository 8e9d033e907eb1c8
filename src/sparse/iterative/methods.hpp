// The Krylov methods, as while loops over vectors. Each runs one cycle: from zero toward A⁻¹ r, by
// its own recurrences. Guesses, scales and the true residual are left to refinement.hpp.
#pragma once

#include <cstdint>

#include "adjoin/solvers.hpp"

namespace adjoin::sparse {

struct Cycle {
  /// Its largest element is near 1, so squares neither overflow nor vanish.
  Value residual;
  /// The norm of the residual at which to stop.
  Value aim;
  /// The most iterations, at least 1.
  Value budget;
};

struct Correction {
  Value step;
  Value iterations;
  /// Converged if the recurrence met its aim, and MaxIter if the cycle only ran out.
  Value status;
};

Correction conjugate_gradients(const LinearFunction& multiply, const LinearFunction& precondition,
                               const Cycle& cycle);

/// These two precondition from the right, so that they see the residual of A itself.
Correction stabilized_biconjugate_gradients(const LinearFunction& multiply,
                                            const LinearFunction& precondition, const Cycle& cycle);
Correction minimal_residuals(const LinearFunction& multiply, const LinearFunction& precondition,
                             const Cycle& cycle, std::int64_t restart);

/// Also meets its aim when ‖Aᵀ r‖ ≤ `slope` ‖r‖.
Correction least_squares(const LinearFunction& multiply, const LinearFunction& transposed,
                         const Cycle& cycle, const Value& slope);

// What the methods and their refinement share

/// A scalar i32 beside `neighbour`.
Value status_value(const Value& neighbour, SolveStatus status);
Value has_status(const Value& value, SolveStatus status);
/// `status` if `condition` holds.
Value status_if(const Value& condition, SolveStatus status, const Value& otherwise);
/// The Euclidean norm of a vector whose squares are in range.
Value length_of(const Value& x);
/// `x / divisor`, or `x` if the scalar `divisor` is 0.
Value divided(const Value& x, const Value& divisor);

}  // namespace adjoin::sparse
