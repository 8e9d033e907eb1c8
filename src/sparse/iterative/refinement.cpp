#include "sparse/iterative/refinement.hpp"

#include <limits>
#include <vector>

#include "adjoin/arrays.hpp"
#include "adjoin/control.hpp"
#include "adjoin/elementwise.hpp"
#include "base/float_limits.hpp"

namespace adjoin::sparse {
namespace {

using Values = std::vector<Value>;

/// Enough to estimate ‖A‖ within a small factor, from below.
constexpr int kPowerIterations = 3;
/// How many roundings of ‖A‖ ‖b‖ a computed Aᵀ r may be off by.
constexpr double kGradientRoundings = 4;

/// A vector as `scale * unit`, exactly.
struct Scaled {
  /// A power of two that is not subnormal.
  Value scale;
  Value unit;
  /// The norm of `unit`.
  Value length;
};

Scaled scaled(const Value& x) {
  const bool is_single = x.dtype() == DType::F32;
  const Value largest = max(abs(x.size() == 0 ? sum(x) : x));
  const Value bits = bitcast(largest, is_single ? DType::I32 : DType::I64);
  const std::int64_t exponent = is_single ? 0x7f80'0000 : 0x7ff0'0000'0000'0000;
  const Value scale = maximum(bitcast(bits & exponent, x.dtype()), least_normal_of(x.dtype()));
  const Value unit = x / scale;
  return {scale, unit, length_of(unit)};
}

/// How near an iterate is to the solution.
struct Assessment {
  Value is_converged;
  /// Falls with each cycle, unless the solve has stagnated.
  Value distance;
};

/// Given a residual, and its scale over that of b: all norms here count in that unit.
using Assessor = std::function<Assessment(const Scaled& residual, const Value& ratio)>;

Value threshold_of(const Scaled& b, const Limits& limits) {
  return maximum(limits.tol * b.length, limits.atol / b.scale);
}

/// The outer loop's carry. Its status is MaxIter for as long as it could go on.
struct Progress {
  Value x;
  Scaled residual;
  Value distance;
  Value aim;
  Value iterations;
  Value status;

  static Progress of(const Values& carry) {
    return {carry[0], {carry[1], carry[2], carry[3]}, carry[4], carry[5], carry[6], carry[7]};
  }
  Values carry() const {
    return {x, residual.scale, residual.unit, residual.length, distance, aim, iterations, status};
  }
};

Value final_status(const Scaled& residual, const Assessment& assessment, const Value& otherwise) {
  return status_if(~isfinite(residual.length), SolveStatus::Nonfinite,
                   status_if(assessment.is_converged, SolveStatus::Converged, otherwise));
}

/// The status after a cycle that has not solved the system. A breakdown that follows some progress
/// is cured by starting again.
Value unsolved_status(const Value& of_cycle, const Value& has_improved, const Value& is_spent) {
  const Value is_broken = has_status(of_cycle, SolveStatus::Breakdown) & ~has_improved;
  const Value stagnated = status_value(of_cycle, SolveStatus::Stagnated);
  return where(is_broken | has_status(of_cycle, SolveStatus::NonpositiveCurvature), of_cycle,
               status_if(has_improved | is_spent, SolveStatus::MaxIter, stagnated));
}

Solution run_cycles(const LinearFunction& multiply, const Method& method, const Assessor& assess,
                    const Value& b, const Value& x0, const Limits& limits) {
  const Scaled right = scaled(b);
  const auto goes_on = [&](const Values& carry) {
    const Progress progress = Progress::of(carry);
    return has_status(progress.status, SolveStatus::MaxIter) &
           (progress.iterations < limits.max_iter);
  };
  const auto run_cycle = [&](const Values& carry) {
    const Progress before = Progress::of(carry);
    const auto& [scale, unit, length] = before.residual;
    // Below one rounding of where it started, a recurrence says nothing of the true residual.
    const Value aim = maximum(before.aim * (right.scale / scale), epsilon_of(b.dtype()) * length);
    const Correction correction = method({unit, aim, limits.max_iter - before.iterations});

    const Value x = before.x + (scale * correction.step);
    const Scaled residual = scaled(b - multiply(x));
    const Assessment assessment = assess(residual, residual.scale / right.scale);
    const Value iterations = before.iterations + correction.iterations;
    const Value status = unsolved_status(correction.status, assessment.distance < before.distance,
                                         iterations >= limits.max_iter);
    // A cycle that met its aim in vain leaves the next one a margin.
    const Value next_aim =
        where(has_status(correction.status, SolveStatus::Converged), before.aim / 2, before.aim);
    return Progress{x,        residual,   assessment.distance,
                    next_aim, iterations, final_status(residual, assessment, status)}
        .carry();
  };

  const Value start = x0 ? first_guess(b, x0) : zeros_like(b);
  const Scaled residual = x0 ? scaled(b - multiply(start)) : right;
  const Assessment assessment = assess(residual, residual.scale / right.scale);
  const Progress first{start,
                       residual,
                       assessment.distance,
                       threshold_of(right, limits),
                       zeros_like(limits.max_iter),
                       final_status(residual, assessment, status_value(b, SolveStatus::MaxIter))};
  const Progress last = Progress::of(while_loop(goes_on, run_cycle, first.carry()));
  const Value is_lost = has_status(last.status, SolveStatus::Nonfinite);
  return {where(is_lost, std::numeric_limits<double>::quiet_NaN(), last.x),
          {has_status(last.status, SolveStatus::Converged), last.iterations,
           last.residual.scale * last.residual.length, last.status}};
}

/// A lower bound on the largest singular value, by the power method from `left`.
Value estimated_norm(const LinearFunction& multiply, const LinearFunction& transposed,
                     const Value& left) {
  const auto amplify = [&](const Value& /*step*/, const Values& carry) {
    const Value right = transposed(carry[0]);
    const Value product = multiply(divided(right, norm_of(right)));
    const Value length = norm_of(product);
    return Values{divided(product, length), length};
  };
  return fori_loop(0, kPowerIterations, amplify,
                   {left, full(left.graph(), {}, 0, left.dtype())})[1];
}

}  // namespace

Solution refine(const LinearFunction& multiply, const Method& method, const Value& b,
                const Value& x0, const Limits& limits) {
  const Value threshold = threshold_of(scaled(b), limits);
  const auto assess = [&](const Scaled& residual, const Value& ratio) {
    const Value norm = residual.length * ratio;
    return Assessment{norm <= threshold, norm};
  };
  return run_cycles(multiply, method, assess, b, x0, limits);
}

Solution refine_least_squares(const LinearFunction& multiply, const LinearFunction& transposed,
                              const Value& b, const Value& x0, const Limits& limits) {
  const Scaled right = scaled(b);
  const Value threshold = threshold_of(right, limits);
  const Value norm_of_a =
      estimated_norm(multiply, transposed, scaled(b - multiply(first_guess(b, x0))).unit);
  const Value slope = limits.tol * norm_of_a;
  const double rounding = kGradientRoundings * epsilon_of(b.dtype());
  const Value noise = minimum(limits.tol, rounding) * norm_of_a * right.length;
  const auto assess = [&](const Scaled& residual, const Value& ratio) {
    const Value norm = residual.length * ratio;
    const Value gradient = norm_of(transposed(residual.unit)) * ratio;
    return Assessment{(norm <= threshold) | (gradient <= maximum(slope * norm, noise)), gradient};
  };
  const auto method = [&](const Cycle& cycle) {
    return least_squares(multiply, transposed, cycle,
                         maximum(slope / 2, epsilon_of(b.dtype()) * norm_of_a));
  };
  return run_cycles(multiply, method, assess, b, x0, limits);
}

Value norm_of(const Value& x) {
  const Scaled parts = scaled(x);
  return parts.scale * parts.length;
}

Value first_guess(const Value& b, const Value& x0) { return where(any(not_equal(b, 0)), x0, 0); }

}  // namespace adjoin::sparse
