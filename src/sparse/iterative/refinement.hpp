// The stopping rule of every solver. A method's recurrence drifts from the true residual, so an
// outer loop computes that, and starts another cycle on it until it is small enough or stops
// falling. Each cycle sees it divided by a power of two, so no result depends on the scale of b.
#pragma once

#include <functional>

#include "sparse/iterative/methods.hpp"

namespace adjoin::sparse {

/// Scalars: an i64, and two in the dtype of b.
struct Limits {
  Value max_iter;
  Value tol;
  Value atol;
};

struct Solution {
  Value x;
  SolveInfo info;
};

using Method = std::function<Correction(const Cycle&)>;

/// Solves a square system for the vector `b`. `x0` may be null.
Solution refine(const LinearFunction& multiply, const Method& method, const Value& b,
                const Value& x0, const Limits& limits);

/// Solves a least-squares problem by LSQR.
Solution refine_least_squares(const LinearFunction& multiply, const LinearFunction& transposed,
                              const Value& b, const Value& x0, const Limits& limits);

/// The Euclidean norm of a vector of any scale.
Value norm_of(const Value& x);

/// `x0`, or zeros if `b` is 0.
Value first_guess(const Value& b, const Value& x0);

}  // namespace adjoin::sparse
