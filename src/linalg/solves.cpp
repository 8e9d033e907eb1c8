// Triangular solves, and what is built on them: Cholesky, LU, `solve` and `inv`.
#include "linalg/matrices.hpp"
#include "linalg/operations.hpp"
#include "transforms/linear_solve.hpp"

namespace adjoin::linalg {
namespace {

constexpr TriangularOptions kLower{.triangle = Triangle::Lower};
constexpr TriangularOptions kUnitLower{.triangle = Triangle::Lower, .has_unit_diagonal = true};
constexpr TriangularOptions kUpper{.triangle = Triangle::Upper};

TriangularOptions flipped(TriangularOptions options) {
  options.is_transposed = !options.is_transposed;
  return options;
}

// Triangular solves

TriangularOptions options_of(const CustomCall& call) {
  return {call.attributes.integer("is_lower") != 0 ? Triangle::Lower : Triangle::Upper,
          call.attributes.integer("is_transposed") != 0,
          call.attributes.integer("has_unit_diagonal") != 0};
}

Value substitute(const Value& a, const Value& b, const TriangularOptions& options);

Values triangular_jvp(const CustomCall& call, const Values& results, const Values& tangents) {
  const TriangularOptions options = options_of(call);
  Value change;
  if (const Value& da = tangents[0]) {
    const int64_t skipped = options.has_unit_diagonal ? 1 : 0;
    const Value read = options.triangle == Triangle::Lower ? tril(da, -skipped) : triu(da, skipped);
    change = times(options.is_transposed ? transposed(read) : read, results[0]);
  }
  return {substitute(call.operands[0], ops::subtract_tangents(tangents[1], change), options)};
}

Values triangular_transpose(const CustomCall& call, const Values& cotangents) {
  if (!call.operands[0]) fail<UnsupportedError>("solve_triangular: it is not linear in its matrix");
  return {{}, substitute(call.operands[0], cotangents[0], flipped(options_of(call)))};
}

Values triangular_batch(const CustomCall& call, const std::vector<bool>& is_batched) {
  const auto operand = [&](std::size_t i) {
    return is_batched[i] ? call.operands[i] : expand_dims(call.operands[i], 0);
  };
  return {solve_broadcast(operand(0), operand(1), [&](const Value& b) {
    return substitute(operand(0), b, options_of(call));
  })};
}

const CustomOp& triangular_op() {
  static const CustomOp op = with_kernels(Routine::Triangular, {.name = "solve_triangular",
                                                                .infer = like_last_operand,
                                                                .jvp = triangular_jvp,
                                                                .transpose = triangular_transpose,
                                                                .batch = triangular_batch});
  return op;
}

/// For operands of one batch.
Value substitute(const Value& a, const Value& b, const TriangularOptions& options) {
  return triangular_op()({a, b}, {{"is_lower", int64_t{options.triangle == Triangle::Lower}},
                                  {"is_transposed", int64_t{options.is_transposed}},
                                  {"has_unit_diagonal", int64_t{options.has_unit_diagonal}}})[0];
}

/// b a⁻¹
Value substitute_from_right(const Value& a, const Value& b, const TriangularOptions& options) {
  return transposed(substitute(a, transposed(b), flipped(options)));
}

// Cholesky

/// L⁻¹ dA L⁻ᵀ is the sum of the lower triangular L⁻¹ dL and its transpose.
Values cholesky_jvp(const CustomCall& /*call*/, const Values& results, const Values& tangents) {
  const Value& l = results[0];
  const Value both = substitute(l, transposed(substitute(l, tangents[0], kLower)), kLower);
  const int64_t n = l.extent(-1);
  return {times(l, tril(both) * (1 - (identity(l, n, n) * 0.5)))};
}

// LU

/// Row i of the result is row `rows[i]` of `a`.
Value with_rows(const Value& a, const Value& rows) {
  return take_along_axis(a, expand_dims(rows, -1), -2, IndexMode::Clamp);
}

Types lu_types(std::span<const TensorType> operands, const Attributes& /*attributes*/) {
  const Shape& shape = operands[0].shape;
  const TensorType permutation{batch_of(shape, {shape.rbegin()[1]}), DType::I32};
  return {operands[0], permutation, permutation, {batch_of(shape), DType::I32}};
}

/// In the leading square, L⁻¹ P dA U⁻¹ is the strictly lower L⁻¹ dL plus the upper dU U⁻¹. The
/// columns to its right hold L⁻¹ P A, and the rows below it P A U⁻¹.
Values lu_jvp(const CustomCall& /*call*/, const Values& results, const Values& tangents) {
  const Value& factors = results[0];
  const int64_t k = std::min(factors.extent(-2), factors.extent(-1));
  const auto leading = [&](const Value& x) { return rows_of(columns_of(x, {0, k}), {0, k}); };
  const Value square = leading(factors);
  const Value da = with_rows(tangents[0], results[1]);
  const Value both =
      substitute_from_right(square, substitute(square, leading(da), kUnitLower), kUpper);
  const Value lower = tril(both, -1);
  const Value upper = triu(both);
  Value change = lower + times(tril(square, -1), lower) + times(upper, triu(square));
  if (factors.extent(-1) > k) {
    const Value right = substitute(square, columns_of(da, {k}), kUnitLower);
    change = concat({change, right - times(lower, columns_of(factors, {k}))}, -1);
  } else if (factors.extent(-2) > k) {
    const Value below = substitute_from_right(square, rows_of(da, {k}), kUpper);
    change = concat({change, below - times(rows_of(factors, {k}), upper)}, -2);
  }
  return {change, {}, {}, {}};
}

const CustomOp& lu_op() {
  static const CustomOp op =
      with_kernels(Routine::Lu, {.name = "lu", .infer = lu_types, .jvp = lu_jvp});
  return op;
}

const CustomOp& cholesky_op() {
  static const CustomOp op = with_kernels(
      Routine::Cholesky, {.name = "cholesky", .infer = like_last_operand, .jvp = cholesky_jvp});
  return op;
}

}  // namespace

PackedLu::PackedLu(const Value& a) {
  const Values results = lu_op()({a});
  factors = results[0];
  rows = results[1];
  places = results[2];
  sign = results[3];
}

Value solve_triangular(const Value& a, const Value& b, const TriangularOptions& options) {
  const System system("solve_triangular", a, b, Form::Square);
  return system.like_right_side(solve_broadcast(system.a, system.b, [&](const Value& columns) {
    return substitute(system.a, columns, options);
  }));
}

Value cholesky(const Value& a, Triangle triangle) {
  Value matrix = real_matrices("cholesky", a, Form::Square);
  if (matrix.size() == 0) return matrix;
  const Value l = cholesky_op()({symmetric_part(matrix)})[0];
  return triangle == Triangle::Lower ? l : transposed(l);
}

Lu lu(const Value& a) {
  const Value matrix = real_matrices("lu", a);
  const int64_t m = matrix.extent(-2);
  const int64_t k = std::min(m, matrix.extent(-1));
  const Value positions = arange(a.graph(), m, DType::I32);
  Value factors = matrix;
  Value places = broadcast_to(positions, batch_of(matrix.shape(), {m}));
  if (matrix.size() > 0) {
    const PackedLu packed(matrix);
    factors = packed.factors;
    places = packed.places;
  }
  return {.p = astype(equal(expand_dims(places, -1), positions), matrix.dtype()),
          .l = tril(columns_of(factors, {0, k}), -1) + identity(factors, m, k),
          .u = triu(rows_of(factors, {0, k})),
          .indices = places};
}

Value solve(const Value& a, const Value& b) {
  const System system("solve", a, b, Form::Square);
  return system.like_right_side(solve_broadcast(system.a, system.b, [&](const Value& columns) {
    const PackedLu packed(stop_gradient(system.a));
    const Value& factors = packed.factors;
    const transforms::LinearSystem rules{
        .multiply = [&](const Value& x) { return times(system.a, x); },
        .solve = [&](const Value& y) -> Values {
          const Value half = substitute(factors, with_rows(y, packed.rows), kUnitLower);
          return {substitute(factors, half, kUpper)};
        },
        .solve_transposed =
            [&](const Value& y) {
              const Value half = substitute(factors, y, flipped(kUpper));
              return with_rows(substitute(factors, half, flipped(kUnitLower)), packed.places);
            }};
    return transforms::linear_solve("solve", rules, columns)[0];
  }));
}

Value inv(const Value& a) {
  const Value matrix = real_matrices("inv", a, Form::Square);
  return solve(matrix, identity(matrix, a.extent(-1), a.extent(-1)));
}

std::vector<CustomOp> solve_operations() { return {triangular_op(), lu_op(), cholesky_op()}; }

}  // namespace adjoin::linalg
