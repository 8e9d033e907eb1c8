// QR, the symmetric eigenproblem and the SVD, and what is built on the SVD: ranks and least
// squares.
#include <cmath>

#include "base/float_limits.hpp"
#include "linalg/matrices.hpp"
#include "linalg/operations.hpp"

namespace adjoin::linalg {
namespace {

Attributes asking_for(Vectors vectors) { return {{"vectors", static_cast<int64_t>(vectors)}}; }

Vectors vectors_of(const Attributes& attributes) {
  return static_cast<Vectors>(attributes.integer("vectors"));
}

/// Throws if a square factor on the longer side of `a` would be too large.
Vectors vectors_for(std::string_view operation, const Value& a, Basis basis, int64_t side) {
  if (basis == Basis::Reduced || side == std::min(a.extent(-2), a.extent(-1))) {
    return Vectors::Reduced;
  }
  require_size(operation, a, side, side);
  return Vectors::Complete;
}

Value as_row(const Value& values) { return expand_dims(values, -2); }
Value as_column(const Value& values) { return expand_dims(values, -1); }

/// 1 / x off the diagonal, and 0 on it.
Value reciprocal_off_diagonal(const Value& x) {
  const Value is_diagonal = equal(identity(x, x.extent(-1), x.extent(-1)), 1);
  return where(is_diagonal, 0, 1 / where(is_diagonal, 1, x));
}

/// The diagonal of uᵀ a v, without the rest.
Value diagonal_between(const Value& u, const Value& a, const Value& v) {
  return sum(u * times(a, v), {Axes{-2}});
}

/// The tangent of an orthogonal matrix, from that of its first columns. The others are any basis
/// of what remains, so they turn only as far as they must.
Value completed_tangent(const Value& whole, const Value& tangent) {
  const int64_t k = tangent.extent(-1);
  if (whole.extent(-1) == k) return tangent;
  const Value overlap = times(transposed(tangent), columns_of(whole, {k}));
  return concat({tangent, -times(columns_of(whole, {0, k}), overlap)}, -1);
}

// QR

Types qr_types(std::span<const TensorType> operands, const Attributes& attributes) {
  const auto& [shape, dtype] = operands[0];
  const int64_t m = shape.rbegin()[1];
  const int64_t k = std::min(m, shape.back());
  const int64_t columns = vectors_of(attributes) == Vectors::Complete ? m : k;
  return {{batch_of(shape, {k, shape.back()}), dtype}, {batch_of(shape, {m, columns}), dtype}};
}

/// In the leading columns, Qᵀ dA R⁻¹ is the skew Qᵀ dQ plus the upper triangular dR R⁻¹.
Values qr_jvp(const CustomCall& /*call*/, const Values& results, const Values& tangents) {
  const Value& r = results[0];
  const Value& da = tangents[0];
  const int64_t k = r.extent(-2);
  const Value q = columns_of(results[1], {0, k});
  const Value x = transposed(solve_triangular(
      columns_of(r, {0, k}), transposed(columns_of(da, {0, k})), {.is_transposed = true}));
  const Value both = times(transposed(q), x);
  const Value skew = tril(both, -1) - transposed(tril(both, -1));
  const Value dq = q.extent(-2) == k ? times(q, skew) : x - times(q, both - skew);
  return {triu(times(transposed(q), da) - times(skew, r)), completed_tangent(results[1], dq)};
}

const CustomOp& qr_op() {
  static const CustomOp op =
      with_kernels(Routine::Qr, {.name = "qr", .infer = qr_types, .jvp = qr_jvp});
  return op;
}

// Symmetric eigenproblems

Types eigh_types(std::span<const TensorType> operands, const Attributes& attributes) {
  const auto& [shape, dtype] = operands[0];
  Types results = {{batch_of(shape, {shape.back()}), dtype}};
  if (vectors_of(attributes) != Vectors::None) results.push_back(operands[0]);
  return results;
}

Values eigh_jvp(const CustomCall& call, const Values& results, const Values& tangents) {
  const bool has_vectors = results.size() > 1;
  const Value v =
      has_vectors ? results[1] : call.op(call.operands, asking_for(Vectors::Reduced))[1];
  const Value dw = diagonal_between(v, tangents[0], v);
  if (!has_vectors) return {dw};
  const Value& w = results[0];
  const Value turned = times(transposed(v), times(tangents[0], v));
  return {dw, times(v, scaled(turned, reciprocal_off_diagonal(as_row(w) - as_column(w))))};
}

const CustomOp& eigh_op() {
  static const CustomOp op =
      with_kernels(Routine::Eigh, {.name = "eigh", .infer = eigh_types, .jvp = eigh_jvp});
  return op;
}

Values eigh_of(std::string_view operation, const Value& a, std::optional<Triangle> triangle,
               Vectors vectors) {
  const Value matrix = real_matrices(operation, a, Form::Square);
  if (matrix.size() == 0) return {diagonal(matrix), matrix};
  if (!triangle) return eigh_op()({symmetric_part(matrix)}, asking_for(vectors));
  const Value lower = triangle == Triangle::Lower ? matrix : transposed(matrix);
  return eigh_op()({tril(lower) + transposed(tril(lower, -1))}, asking_for(vectors));
}

// The SVD

Types svd_types(std::span<const TensorType> operands, const Attributes& attributes) {
  const auto& [shape, dtype] = operands[0];
  const int64_t m = shape.rbegin()[1];
  const int64_t n = shape.back();
  const int64_t k = std::min(m, n);
  const TensorType values{batch_of(shape, {k}), dtype};
  if (vectors_of(attributes) == Vectors::None) return {values};
  const bool is_complete = vectors_of(attributes) == Vectors::Complete;
  return {values,
          {batch_of(shape, {m, is_complete ? m : k}), dtype},
          {batch_of(shape, {is_complete ? n : k, n}), dtype}};
}

/// Off its diagonal, the symmetric part of Uᵀ dA V turns U and V together, and the skew part turns
/// them against each other. On the longer side, the vectors also leave their span.
Values svd_jvp(const CustomCall& call, const Values& results, const Values& tangents) {
  const bool has_vectors = results.size() > 1;
  const Values all = has_vectors ? results : call.op(call.operands, asking_for(Vectors::Reduced));
  const Value& da = tangents[0];
  const Value s = as_row(all[0]);
  const int64_t k = s.extent(-1);
  const Value u = columns_of(all[1], {0, k});
  const Value v = columns_of(transposed(all[2]), {0, k});
  const Value ds = diagonal_between(u, da, v);
  if (!has_vectors) return {ds};

  const Value p = times(transposed(u), times(da, v));
  const Value together = scaled(p + transposed(p), reciprocal_off_diagonal(s - transposed(s)) / 2);
  const Value against = scaled(p - transposed(p), reciprocal_off_diagonal(s + transposed(s)) / 2);
  Value du = times(u, together + against);
  Value dv = times(v, together - against);
  if (u.extent(-2) > k) du = du + scaled(times(da, v) - times(u, p), 1 / s);
  if (v.extent(-2) > k) dv = dv + scaled(times(transposed(da), u) - times(v, transposed(p)), 1 / s);
  return {ds, completed_tangent(all[1], du), transposed(completed_tangent(transposed(all[2]), dv))};
}

const CustomOp& svd_op() {
  static const CustomOp op =
      with_kernels(Routine::Svd, {.name = "svd", .infer = svd_types, .jvp = svd_jvp});
  return op;
}

/// s, and then any vectors, of checked matrices.
Values svd_of(const Value& a, Vectors vectors) {
  if (a.size() > 0) return svd_op()({a}, asking_for(vectors));
  Values results = {diagonal(a)};
  const Types types = svd_types({&a.type(), 1}, asking_for(vectors));
  for (const TensorType& type : std::span(types).subspan(1)) {
    results.push_back(identity(a, type.shape.rbegin()[1], type.shape.back(), true));
  }
  return results;
}

// Least squares

/// One factorisation serves a matrix and its transpose.
Svd shared_svd(const Value& a) {
  const bool is_wide = a.extent(-2) < a.extent(-1);
  const Values tall = svd_of(is_wide ? transposed(a) : a, Vectors::Reduced);
  if (is_wide) return {transposed(tall[2]), tall[0], transposed(tall[1])};
  return {tall[1], tall[0], tall[2]};
}

double tolerance_for(std::string_view operation, const Value& a, std::optional<double> rtol) {
  if (rtol && (*rtol < 0 || std::isnan(*rtol))) {
    ops::reject<ArgumentError>(a, "{}: expected a tolerance of 0 or more, got {}", operation,
                               *rtol);
  }
  return rtol.value_or(static_cast<double>(std::max(a.extent(-2), a.extent(-1))) *
                       epsilon_of(a.dtype()));
}

Value is_significant(const Value& s, double rtol) { return s > columns_of(s, {0, 1}) * rtol; }

Value rank_from(const Value& s, double rtol) { return sum(is_significant(s, rtol), {Axes{-1}}); }

Value pseudo_solve(const Value& a, const Value& b, double rtol);

Value pseudo_inverse(const Value& a, double rtol) {
  const int64_t m = a.extent(-2);
  if (m > a.extent(-1)) return transposed(pseudo_inverse(transposed(a), rtol));
  return pseudo_solve(a, identity(a, m, m, true), rtol);
}

Types pseudo_solve_types(std::span<const TensorType> operands, const Attributes& /*attributes*/) {
  const Shape& a = operands[0].shape;
  const Shape& b = operands[1].shape;
  return {{common_batch(a, b, {a.back(), b.back()}), operands[0].dtype}};
}

/// The factors meet b one by one: forming the pseudo-inverse first would leave a larger residual.
Values pseudo_solve_by_svd(const CustomCall& call) {
  const auto [u, s, vh] = shared_svd(call.operands[0]);
  const Value along = times(transposed(u), call.operands[1]);
  const Value is_kept = as_column(is_significant(s, call.attributes.real("rtol")));
  return {times(transposed(vh), where(is_kept, along / as_column(s), 0))};
}

/// Golub and Pereyra's derivative at constant rank. Unlike the SVD's, it needs no gaps between
/// singular values.
Values pseudo_solve_jvp(const CustomCall& call, const Values& results, const Values& tangents) {
  const Value& a = call.operands[0];
  const Value& x = results[0];
  const Value& da = tangents[0];
  const Value inverse = pseudo_inverse(a, call.attributes.real("rtol"));
  if (!da) return {times(inverse, tangents[1])};
  const Value residual = call.operands[1] - times(a, x);
  // The size of `a` cancels. It keeps either mode from meeting its square, which may be out of
  // range.
  const Value largest = max(abs(stop_gradient(a)), {Axes{-2, -1}, true});
  const Value size = where(largest > 0, largest, 1);
  const Value turned = transposed(da) / size;
  const Value back = transposed(inverse) * size;
  const Value drift = times(turned, times(back, x));
  const Value change = times(back, times(turned, residual)) - times(da, x) - times(a, drift);
  return {times(inverse, ops::add_tangents(change, tangents[1])) + drift};
}

const CustomOp& pseudo_solve_op() {
  static const CustomOp op({.name = "lstsq",
                            .infer = pseudo_solve_types,
                            .decompose = pseudo_solve_by_svd,
                            .jvp = pseudo_solve_jvp,
                            .batch = batch_by_broadcasting});
  return op;
}

/// a⁺ b
Value pseudo_solve(const Value& a, const Value& b, double rtol) {
  if (a.size() == 0 || b.size() == 0) return times(transposed(a), b);
  return pseudo_solve_op()({a, b}, {{"rtol", rtol}})[0];
}

}  // namespace

Qr qr(const Value& a, Basis basis) {
  const Value matrix = real_matrices("qr", a);
  const int64_t m = matrix.extent(-2);
  const int64_t k = std::min(m, matrix.extent(-1));
  const Vectors vectors = vectors_for("qr", matrix, basis, m);
  const int64_t columns = vectors == Vectors::Complete ? m : k;
  if (matrix.size() == 0) {
    return {identity(matrix, m, columns, true), rows_of(matrix, {0, columns})};
  }
  const Values results = qr_op()({matrix}, asking_for(vectors));
  std::vector<std::pair<int64_t, int64_t>> widths(matrix.rank());
  widths.rbegin()[1].second = columns - k;
  return {results[1], pad(results[0], widths)};
}

Eigh eigh(const Value& a, std::optional<Triangle> triangle) {
  const Values results = eigh_of("eigh", a, triangle, Vectors::Reduced);
  return {results[0], results[1]};
}

Value eigvalsh(const Value& a, std::optional<Triangle> triangle) {
  return eigh_of("eigvalsh", a, triangle, Vectors::None)[0];
}

Svd svd(const Value& a, Basis basis) {
  const Value matrix = real_matrices("svd", a);
  const int64_t longer = std::max(a.extent(-2), a.extent(-1));
  const Values results = svd_of(matrix, vectors_for("svd", matrix, basis, longer));
  return {results[1], results[0], results[2]};
}

Value svdvals(const Value& a) { return svd_of(real_matrices("svdvals", a), Vectors::None)[0]; }

Value matrix_rank(const Value& a, std::optional<double> rtol) {
  const Value matrix = real_matrices("matrix_rank", a);
  return rank_from(svdvals(matrix), tolerance_for("matrix_rank", matrix, rtol));
}

Value pinv(const Value& a, std::optional<double> rtol) {
  const Value matrix = real_matrices("pinv", a);
  return pseudo_inverse(matrix, tolerance_for("pinv", matrix, rtol));
}

LeastSquares lstsq(const Value& a, const Value& b, std::optional<double> rtol) {
  const System system("lstsq", a, b, Form::Rectangular);
  const double tolerance = tolerance_for("lstsq", system.a, rtol);
  const Value x = pseudo_solve(system.a, system.b, tolerance);
  const Value all_values = shared_svd(system.a).s;
  const Value s = reshape(all_values, batch_of(a.shape(), {all_values.extent(-1)}));
  return {.solution = system.like_right_side(x),
          .residuals = sum(square(system.b - times(system.a, x)), {Axes{-2}}),
          .rank = rank_from(s, tolerance),
          .singular_values = s};
}

std::vector<CustomOp> orthogonal_operations() {
  return {eigh_op(), svd_op(), pseudo_solve_op(), qr_op()};
}

}  // namespace adjoin::linalg
