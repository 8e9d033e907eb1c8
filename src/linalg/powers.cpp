// Powers of a matrix, and its exponential by scaling and squaring (Higham, 2005).
#include <cmath>

#include "adjoin/control.hpp"
#include "adjoin/elementwise.hpp"
#include "linalg/matrices.hpp"
#include "linalg/operations.hpp"

namespace adjoin::linalg {
namespace {

struct Method {
  /// Of the Padé approximant.
  int degree;
  /// Up to this norm, the approximant and its derivative are exact to rounding.
  double reach;
  int exponent_bias;
  int mantissa_bits;
  DType bits;
};

const Method& method_for(const Value& a) {
  static constexpr Method kSingle{7, 3.0, 127, 23, DType::I32};
  static constexpr Method kDouble{13, 4.74, 1023, 52, DType::I64};
  return a.dtype() == DType::F32 ? kSingle : kDouble;
}

Value largest_of(const Value& x) { return max(x, {Axes{-2, -1}, true}); }

/// log₂ max(‖|A|⁴‖^(1/4), ‖|A|⁶‖^(1/6)) in the 1-norm. It bounds the approximant's error as ‖A‖
/// does (Al-Mohy and Higham, 2009), and is far less for a triangular matrix with huge entries,
/// whose diagonal needless squarings would wipe out.
Value log_growth(const Value& a) {
  const Value magnitudes = abs(a);
  Value column_sums = sum(magnitudes, {Axes{-2}, true});
  Value logarithm = log2(largest_of(column_sums));
  Value fourth;
  for (int power = 2; power <= 6; ++power) {
    const Value largest = largest_of(column_sums);
    const Value weights = transposed(column_sums / where(largest > 0, largest, 1));
    column_sums = sum(weights * magnitudes, {Axes{-2}, true});
    logarithm = logarithm + log2(largest_of(column_sums));
    if (power == 4) fourth = logarithm / 4;
  }
  return maximum(fourth, logarithm / 6);
}

Value pade_approximant(const Value& a, int degree) {
  std::vector<double> coefficients = {1};
  for (int k = 0; k < degree; ++k) {
    coefficients.push_back(coefficients.back() * (degree - k) / (((2 * degree) - k) * (k + 1)));
  }
  const Value second = times(a, a);
  const Value fourth = times(second, second);
  const Value sixth = times(fourth, second);
  // The sum over j of coefficient `first + 2 j` times A^(2 j).
  const auto every_other = [&](int first) {
    const auto three_after = [&](int k) {
      return (second * coefficients[k + 2]) + (fourth * coefficients[k + 4]) +
             (sixth * coefficients[k + 6]);
    };
    const Value low =
        three_after(first) + (identity(a, a.extent(-1), a.extent(-1)) * coefficients[first]);
    return degree > 7 ? low + times(sixth, three_after(first + 6)) : low;
  };
  const Value even = every_other(0);
  const Value odd = times(a, every_other(1));
  return solve(even - odd, even + odd);
}

/// The number of squarings depends on the elements, so only forward mode can follow this.
Value scale_and_square(const Value& a) {
  const Method& method = method_for(a);
  const Value wanted = ceil(log_growth(stop_gradient(a)) - std::log2(method.reach));
  const Value squarings = astype(clip(wanted, 0, method.exponent_bias - 1), method.bits);
  const Value shrinkage = bitcast(
      bitwise_left_shift(method.exponent_bias - squarings, method.mantissa_bits), a.dtype());
  const auto square_once = [&](const Value& step, const Values& power) {
    return Values{where(step < squarings, times(power[0], power[0]), power[0])};
  };
  return fori_loop(0, max(squarings), square_once,
                   {pade_approximant(a * shrinkage, method.degree)})[0];
}

/// The derivative of the exponential at `a`, along `direction`.
Value frechet(const Value& a, const Value& direction);

/// exp([A E; 0 A]) has the derivative along E in its upper right block, so this rule needs nothing
/// but itself. E is scaled to a size of 1, lest it add squarings.
Values frechet_jvp(const CustomCall& call, const Values& /*results*/, const Values& tangents) {
  const Value& a = call.operands[0];
  const Value& direction = call.operands[1];
  const Value& da = tangents[0];
  const Value through_direction = tangents[1] ? frechet(a, tangents[1]) : Value();
  if (!da) return {through_direction};
  const Value zeros = zeros_like(a);
  const auto blocks = [&](const Value& on_diagonal, const Value& corner) {
    return concat({concat({on_diagonal, corner}, -1), concat({zeros, on_diagonal}, -1)}, -2);
  };
  const Value largest = largest_of(abs(stop_gradient(direction)));
  const Value size = where(largest > 0, largest, 1);
  const Value whole = frechet(blocks(a, direction / size), blocks(da, zeros));
  const int64_t n = a.extent(-1);
  return {ops::add_tangents(columns_of(rows_of(whole, {0, n}), {n}) * size, through_direction)};
}

const CustomOp& frechet_op() {
  static const CustomOp op(
      {.name = "expm_derivative",
       .infer = like_last_operand,
       .decompose =
           [](const CustomCall& call) {
             return jvp(scale_and_square, {call.operands[0]}, {call.operands[1]}).tangents;
           },
       .jvp = frechet_jvp,
       .transpose =
           [](const CustomCall& call, const Values& cotangents) {
             if (!call.operands[0]) fail<UnsupportedError>("expm: it is not linear");
             return Values{{}, frechet(transposed(call.operands[0]), cotangents[0])};
           },
       .batch =
           [](const CustomCall& call, const std::vector<bool>& /*is_batched*/) {
             return call.op(broadcast_arrays(call.operands));
           }});
  return op;
}

Value frechet(const Value& a, const Value& direction) { return frechet_op()({a, direction})[0]; }

const CustomOp& expm_op() {
  static const CustomOp op(
      {.name = "expm",
       .infer = like_last_operand,
       .decompose =
           [](const CustomCall& call) { return Values{scale_and_square(call.operands[0])}; },
       .jvp = [](const CustomCall& call, const Values& /*results*/,
                 const Values& tangents) { return Values{frechet(call.operands[0], tangents[0])}; },
       .batch = batch_by_broadcasting});
  return op;
}

}  // namespace

Value expm(const Value& a) {
  const Value matrix = real_matrices("expm", a, Form::Square);
  return matrix.size() == 0 ? matrix : expm_op()({matrix})[0];
}

Value matrix_power(const Value& a, int64_t exponent) {
  require_matrices("matrix_power", a, Form::Square);
  if (exponent == 0) return identity(a, a.extent(-1), a.extent(-1), true);
  Value base = exponent < 0 ? inv(real_matrices("matrix_power", a)) : a;
  const auto bits = static_cast<std::uint64_t>(exponent);
  Value power;
  for (std::uint64_t rest = exponent < 0 ? 0 - bits : bits; rest != 0; rest /= 2) {
    if (rest % 2 == 1) power = power ? times(power, base) : base;
    if (rest > 1) base = times(base, base);
  }
  return power;
}

std::vector<CustomOp> power_operations() { return {frechet_op(), expm_op()}; }

}  // namespace adjoin::linalg
