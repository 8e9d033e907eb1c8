// Determinants. The gradient of one is the matrix of cofactors, which a singular matrix has too.
#include "adjoin/control.hpp"
#include "base/float_limits.hpp"
#include "linalg/matrices.hpp"
#include "linalg/operations.hpp"

namespace adjoin::linalg {
namespace {

const ReduceOptions kLastAxis{Axes{-1}};
const ReduceOptions kMatrixAxes{Axes{-2, -1}};

Types one_per_matrix(std::span<const TensorType> operands, const Attributes& /*attributes*/) {
  return {{batch_of(operands[0].shape), operands[0].dtype}};
}

/// Whether each element has all the digits of its dtype, and is not 0.
Value is_normal(const Value& x) {
  return logical_and(abs(x) >= least_normal_of(x.dtype()), isfinite(x));
}

Slogdet slogdet_by_lu(const Value& a) {
  const PackedLu packed(a);
  const Value pivots = diagonal(packed.factors);
  // Adding 0 turns -0 into 0.
  return {(prod(sign(pivots), kLastAxis) * astype(packed.sign, a.dtype())) + 0.0,
          sum(log(abs(pivots)), kLastAxis)};
}

/// The product of the pivots is the more exact, unless it leaves the dtype's range on the way.
Values det_by_lu(const CustomCall& call) {
  const Value& a = call.operands[0];
  const PackedLu packed(a);
  const Value pivots = diagonal(packed.factors);
  const auto [signs, logarithm] = slogdet_by_lu(a);
  const Value widest_swing = exp(-sum(abs(log(abs(pivots))), kLastAxis));
  return {where(is_normal(widest_swing), prod(pivots, kLastAxis) * astype(packed.sign, a.dtype()),
                signs * exp(logarithm))};
}

/// Element (i, j) is the product of all singular values but i and j, or but i on the diagonal.
Value products_of_others(const Value& s) {
  const int64_t n = s.extent(-1);
  const Value others = where(equal(identity(s, n, n), 1), 1, expand_dims(s, -2));
  const auto before = [&](const Value& x) {
    return columns_of(cumulative_prod(x, -1, true), {0, n});
  };
  return before(others) * flip(before(flip(others, {-1})), {-1});
}

/// The cofactors of U S Vᵀ are det(U Vᵀ) U cof(S) Vᵀ, in which nothing is divided.
struct SpectralCofactors {
  explicit SpectralCofactors(const Value& a)
      : factors(svd(a)),
        products(products_of_others(factors.s) *
                 per_matrix(slogdet(times(factors.u, factors.vh)).sign)),
        ones(identity(a, a.extent(-1), a.extent(-1))) {}

  Value value() const { return times(factors.u * expand_dims(diagonal(products), -2), factors.vh); }

  Value tangent(const Value& da) const {
    const Value turned = times(times(transposed(factors.u), da), transposed(factors.vh));
    const Value pairs = where(equal(ones, 1), 0, products);
    const Value on_diagonal = times(pairs, expand_dims(diagonal(turned), -1));
    const Value change = (ones * on_diagonal) - (pairs * transposed(turned));
    return times(times(factors.u, change), factors.vh);
  }

  Svd factors;
  Value products;
  Value ones;
};

/// det(A) A⁻ᵀ is accurate however ill-conditioned A is, since one LU gives both (Stewart, "On the
/// adjugate matrix"). So the SVD runs only if either factor is out of range.
Values cofactors_by_cases(const CustomCall& call) {
  const Value& a = call.operands[0];
  const Value determinant = per_matrix(det(a));
  const Value quick = determinant * transposed(inv(a));
  const Value holds =
      logical_and(is_normal(determinant), all(isfinite(quick), {Axes{-2, -1}, true}));
  return cond(
      all(holds), [](const Value& x) { return x; },
      [&](const Value& x) { return where(holds, x, SpectralCofactors(a).value()); }, {quick});
}

const CustomOp& cofactors_op() {
  static const CustomOp op(
      {.name = "cofactors",
       .infer = like_last_operand,
       .decompose = cofactors_by_cases,
       .jvp =
           [](const CustomCall& call, const Values& /*results*/, const Values& tangents) {
             return Values{SpectralCofactors(call.operands[0]).tangent(tangents[0])};
           },
       .batch = batch_by_broadcasting});
  return op;
}

Value cofactors(const Value& a) { return cofactors_op()({a})[0]; }

Values det_jvp(const CustomCall& call, const Values& /*results*/, const Values& tangents) {
  return {sum(scaled(tangents[0], cofactors(call.operands[0])), kMatrixAxes)};
}

Values logabsdet_jvp(const CustomCall& call, const Values& /*results*/, const Values& tangents) {
  return {sum(scaled(tangents[0], transposed(inv(call.operands[0]))), kMatrixAxes)};
}

/// The polynomial itself, which fuses with its neighbours.
Value det_of_small(const Value& a) {
  const int64_t n = a.extent(-1);
  const auto at = [&](int64_t i, int64_t j) {
    return squeeze(columns_of(rows_of(a, {i, i + 1}), {j, j + 1}), {-2, -1});
  };
  const auto minor = [&](int64_t i, int64_t j) {
    return (at(n - 2, i) * at(n - 1, j)) - (at(n - 2, j) * at(n - 1, i));
  };
  if (n == 1) return at(0, 0);
  if (n == 2) return minor(0, 1);
  return (at(0, 0) * minor(1, 2)) - (at(0, 1) * minor(0, 2)) + (at(0, 2) * minor(0, 1));
}

const CustomOp& det_op() {
  static const CustomOp op({.name = "det",
                            .infer = one_per_matrix,
                            .decompose = det_by_lu,
                            .jvp = det_jvp,
                            .batch = batch_by_broadcasting});
  return op;
}

const CustomOp& logabsdet_op() {
  static const CustomOp op(
      {.name = "slogdet",
       .infer = one_per_matrix,
       .decompose =
           [](const CustomCall& call) { return Values{slogdet_by_lu(call.operands[0]).logabsdet}; },
       .jvp = logabsdet_jvp,
       .batch = batch_by_broadcasting});
  return op;
}

}  // namespace

Value det(const Value& a) {
  const Value matrix = real_matrices("det", a, Form::Square);
  if (matrix.size() == 0) return full(a.graph(), batch_of(a.shape()), 1, matrix.dtype());
  return matrix.extent(-1) <= 3 ? det_of_small(matrix) : det_op()({matrix})[0];
}

Slogdet slogdet(const Value& a) {
  const Value matrix = real_matrices("slogdet", a, Form::Square);
  if (matrix.size() == 0) return {det(matrix), zeros_like(det(matrix))};
  return {slogdet_by_lu(stop_gradient(matrix)).sign, logabsdet_op()({matrix})[0]};
}

std::vector<CustomOp> determinant_operations() {
  return {cofactors_op(), det_op(), logabsdet_op()};
}

}  // namespace adjoin::linalg
