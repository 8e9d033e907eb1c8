#include "sparse/iterative/methods.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "adjoin/arrays.hpp"
#include "adjoin/control.hpp"
#include "adjoin/elementwise.hpp"
#include "base/float_limits.hpp"

namespace adjoin::sparse {
namespace {

using Values = std::vector<Value>;

Value dot(const Value& a, const Value& b) { return sum(a * b); }

/// 0 where the quotient would not be finite.
Value quotient_or_zero(const Value& a, const Value& b) {
  const Value quotient = divided(a, b);
  return where(not_equal(b, 0) & isfinite(quotient), quotient, 0);
}

/// What every method's loop counts, beside the `size` values of its own.
template <std::size_t size>
struct Iteration {
  std::array<Value, size> state;
  Value status;
  Value count = {};
};

/// Repeats `step(state, count)` while its status is MaxIter and `budget` lasts.
template <std::size_t size, class Step>
Iteration<size> iterate(const std::array<Value, size>& first, const Value& budget,
                        const Step& step) {
  const auto packed = [](const Iteration<size>& iteration) {
    Values carry(iteration.state.begin(), iteration.state.end());
    carry.insert(carry.end(), {iteration.status, iteration.count});
    return carry;
  };
  const auto unpacked = [](const Values& carry) {
    Iteration<size> iteration{{}, carry[size], carry[size + 1]};
    std::copy_n(carry.begin(), size, iteration.state.begin());
    return iteration;
  };
  const auto goes_on = [&](const Values& carry) {
    return has_status(carry[size], SolveStatus::MaxIter) & (carry[size + 1] < budget);
  };
  const auto advance = [&](const Values& carry) {
    const Iteration<size> current = unpacked(carry);
    Iteration<size> next = step(current.state, current.count);
    next.count = current.count + 1;
    return packed(next);
  };
  const Value running = status_value(budget, SolveStatus::MaxIter);
  return unpacked(while_loop(goes_on, advance, packed({first, running, zeros_like(budget)})));
}

/// The status after an iteration that either met its aim, or else can or cannot be followed.
Value outcome(const Value& has_met_aim, const Value& can_go_on) {
  const Value broken = status_value(can_go_on, SolveStatus::Breakdown);
  return status_if(has_met_aim, SolveStatus::Converged,
                   status_if(can_go_on, SolveStatus::MaxIter, broken));
}

/// The y for which R y = `right`, where the rows of `columns` are the first `count` columns of the
/// upper triangular R. An element whose diagonal is 0 is 0.
Value back_substituted(const Value& columns, const Value& right, const Value& count) {
  const Value places = arange(right.graph(), right.size());
  const auto eliminate = [&](const Value& done, const Values& carry) {
    const Value j = count - 1 - done;
    const Value column = take(columns, j, 0, IndexMode::Clamp);
    const Value pivot = take(column, j, 0, IndexMode::Clamp);
    const Value y = quotient_or_zero(take(carry[0], j, 0, IndexMode::Clamp), pivot);
    return Values{where(equal(places, j), y, carry[0] - (y * column))};
  };
  return fori_loop(0, count, eliminate, {right})[0];
}

}  // namespace

Correction conjugate_gradients(const LinearFunction& multiply, const LinearFunction& precondition,
                               const Cycle& cycle) {
  const auto step = [&](const std::array<Value, 4>& state, const Value& /*count*/) {
    const auto& [x, r, p, energy] = state;
    const Value q = multiply(p);
    const Value curvature = dot(p, q);
    const Value is_convex = curvature > 0;
    const Value alpha = where(is_convex, divided(energy, curvature), 0);
    const Value next_r = r - (alpha * q);
    const Value length = length_of(next_r);
    const Value z = precondition(next_r);
    const Value next_energy = dot(next_r, z);
    const Value status = outcome(length <= cycle.aim, next_energy > 0);
    return Iteration<4>{
        {x + (alpha * p), next_r, z + (divided(next_energy, energy) * p), next_energy},
        status_if(~is_convex, SolveStatus::NonpositiveCurvature, status)};
  };
  const Value& r = cycle.residual;
  const Value z = precondition(r);
  const auto last = iterate<4>({zeros_like(r), r, z, dot(r, z)}, cycle.budget, step);
  return {last.state[0], last.count, last.status};
}

Correction stabilized_biconjugate_gradients(const LinearFunction& multiply,
                                            const LinearFunction& precondition,
                                            const Cycle& cycle) {
  const Value& shadow = cycle.residual;
  const auto step = [&](const std::array<Value, 4>& state, const Value& /*count*/) {
    const auto& [x, r, p, rho] = state;
    const Value y = precondition(p);
    const Value v = multiply(y);
    const Value alpha = quotient_or_zero(rho, dot(shadow, v));
    const Value s = r - (alpha * v);
    const Value z = precondition(s);
    const Value t = multiply(z);
    const Value omega = quotient_or_zero(dot(t, s), dot(t, t));
    const Value next_r = s - (omega * t);
    const Value length = length_of(next_r);
    const Value next_rho = dot(shadow, next_r);
    const Value beta = quotient_or_zero(next_rho, rho) * quotient_or_zero(alpha, omega);
    return Iteration<4>{
        {x + (alpha * y) + (omega * z), next_r, next_r + (beta * (p - (omega * v))), next_rho},
        outcome(length <= cycle.aim, not_equal(beta, 0))};
  };
  const auto last =
      iterate<4>({zeros_like(shadow), shadow, shadow, dot(shadow, shadow)}, cycle.budget, step);
  return {last.state[0], last.count, last.status};
}

// Arnoldi's Hessenberg matrix is kept as Qᵀ R. `rotations` has the finished rows of Q and `tail`
// the next, so that one product applies all earlier Givens rotations. Rows not yet reached are 0.
Correction minimal_residuals(const LinearFunction& multiply, const LinearFunction& precondition,
                             const Cycle& cycle, std::int64_t restart) {
  const Value& r = cycle.residual;
  const Graph graph = r.graph();
  const Value places = arange(graph, restart);
  const Value length = length_of(r);
  const auto times = [](const Value& rows, const Value& x) { return sum(rows * x, {Axes{1}}); };
  const auto combined = [](const Value& rows, const Value& weights) {
    return sum(rows * expand_dims(weights, 1), {Axes{0}});
  };
  const auto step = [&](const std::array<Value, 6>& state, const Value& j) {
    const auto& [earlier, v, rotations, tail, columns, remaining] = state;
    const auto with_row = [&j = j](const Value& rows, const Value& row) {
      return scatter_add(rows, {j}, row, {.mode = IndexMode::Clamp});
    };
    const Value basis = with_row(earlier, v);
    // Classical Gram-Schmidt is one pass over the basis, and is accurate if it is done twice.
    const Value product = multiply(precondition(v));
    const Value coarse = times(basis, product);
    const Value nearly = product - combined(basis, coarse);
    const Value fine = times(basis, nearly);
    const Value w = nearly - combined(basis, fine);
    const Value h = coarse + fine;

    const Value below = length_of(w);
    const Value above = dot(tail, h);
    const Value pivot = hypot(above, below);
    const Value is_regular = pivot > epsilon_of(r.dtype()) * length_of(product);
    const Value cosine = divided(above, pivot);
    const Value sine = divided(below, pivot);
    const Value next = astype(equal(places, j + 1), r.dtype());
    const Value column = where(equal(places, j), pivot, times(rotations, h));
    return Iteration<6>{
        {basis, divided(w, below), with_row(rotations, (cosine * tail) + (sine * next)),
         (cosine * next) - (sine * tail), with_row(columns, where(is_regular, column, 0)),
         remaining * sine},
        outcome(is_regular & (remaining * sine <= cycle.aim), is_regular)};
  };
  const Value square = full(graph, {restart, restart}, 0, r.dtype());
  const auto last = iterate<6>({full(graph, {restart, r.size()}, 0, r.dtype()), r / length, square,
                                astype(equal(places, 0), r.dtype()), square, length},
                               minimum(cycle.budget, restart), step);
  const Value right = length * matrix_transpose(last.state[2])[0];
  const Value y = back_substituted(last.state[4], right, last.count);
  return {precondition(combined(last.state[0], y)), last.count, last.status};
}

// Golub and Kahan's bidiagonalisation, in the notation of Paige and Saunders (1982).
Correction least_squares(const LinearFunction& multiply, const LinearFunction& transposed,
                         const Cycle& cycle, const Value& slope) {
  const auto normalized = [](const Value& x) {
    const Value length = length_of(x);
    return std::pair(divided(x, length), length);
  };
  const auto step = [&](const std::array<Value, 7>& state, const Value& /*count*/) {
    const auto& [x, u, v, w, alpha, rho_bar, phi_bar] = state;
    const auto [next_u, beta] = normalized(multiply(v) - (alpha * u));
    const auto [next_v, next_alpha] = normalized(transposed(next_u) - (beta * v));
    const Value rho = hypot(rho_bar, beta);
    const Value cosine = divided(rho_bar, rho);
    const Value sine = divided(beta, rho);
    const Value has_met_aim = (sine * phi_bar <= cycle.aim) | (next_alpha * abs(cosine) <= slope);
    return Iteration<7>{{x + (divided(cosine * phi_bar, rho) * w), next_u, next_v,
                         next_v - (divided(sine * next_alpha, rho) * w), next_alpha,
                         -cosine * next_alpha, sine * phi_bar},
                        outcome(has_met_aim, isfinite(rho))};
  };
  const auto [u, beta] = normalized(cycle.residual);
  const auto [v, alpha] = normalized(transposed(u));
  const auto last = iterate<7>({zeros_like(v), u, v, v, alpha, alpha, beta}, cycle.budget, step);
  return {last.state[0], last.count, last.status};
}

Value status_value(const Value& neighbour, SolveStatus status) {
  return full(neighbour.graph(), {}, static_cast<int>(status), DType::I32);
}

Value has_status(const Value& value, SolveStatus status) {
  return equal(value, static_cast<int>(status));
}

Value status_if(const Value& condition, SolveStatus status, const Value& otherwise) {
  return where(condition, static_cast<int>(status), otherwise);
}

Value length_of(const Value& x) { return sqrt(dot(x, x)); }

Value divided(const Value& x, const Value& divisor) {
  return x / where(equal(divisor, 0), 1, divisor);
}

}  // namespace adjoin::sparse
