// The public solvers: checking a problem, and putting a method under the implicit rule.
#include "adjoin/solvers.hpp"

#include <algorithm>
#include <string>

#include "adjoin/functions.hpp"
#include "base/fail.hpp"
#include "ir/open_subgraph.hpp"
#include "ops/operands.hpp"
#include "sparse/iterative/preconditioners.hpp"
#include "sparse/iterative/refinement.hpp"
#include "sparse/iterative/warnings.hpp"
#include "sparse/operations.hpp"
#include "transforms/linear_solve.hpp"
#include "transforms/tracing.hpp"

namespace adjoin::sparse {
namespace {

using ops::reject;
using Values = std::vector<Value>;

enum class Solver : std::uint8_t { ConjugateGradients, Stabilized, MinimalResiduals, LeastSquares };

constexpr std::int64_t kIterationsPerUnknown = 10;
/// For the derivatives of a solve that has only an absolute tolerance.
constexpr double kLoosestDerivedTolerance = 1e-5;

/// `function`, traced now and never called again. It takes vectors like `x`, and gives ones like
/// `y`.
LinearFunction traced_once(std::string_view name, std::string_view what,
                           const LinearFunction& function, const Value& x, const Value& y) {
  if (!function) fail<ArgumentError>("{}: expected a function, got an empty one", name);
  const auto checked = [&](const Value& argument) {
    return transforms::conformed(name, what, {function(argument)}, {&y, 1});
  };
  return [traced = transforms::trace_call(name, checked, {x})](const Value& argument) {
    const Values operands = transforms::joined({&argument, 1}, traced.captures);
    return ir::innermost_graph("solve", operands).call(traced.body, operands)[0];
  };
}

/// The transpose of `function`, which takes vectors like `x`.
LinearFunction transpose_of(const LinearFunction& function, const Value& x) {
  return [=](const Value& y) { return vjp(function, {zeros_like(x)}).derivative({y})[0]; };
}

/// As `transpose_of`, for a square function. One without a derivative is still good for a forward
/// solve, so `otherwise` makes a substitute from the reason.
LinearFunction transpose_or(std::string_view name, const LinearFunction& function, const Value& x,
                            const std::function<LinearFunction(std::string)>& otherwise) {
  try {
    return traced_once(name, "transpose", transpose_of(function, x), x, x);
  } catch (const UnsupportedError& error) {
    return otherwise(error.what());
  }
}

/// Fails with its attribute `message`.
const CustomOp& refusal() {
  static const CustomOp op({
      .name = "unsupported",
      .infer = [](std::span<const TensorType> operands,
                  const Attributes& /*attributes*/) { return std::vector{operands[0]}; },
      .batch =
          [](const CustomCall& call, const std::vector<bool>& /*is_batched*/) {
            return call.op(call.operands, call.attributes);
          },
      .cpu = [](const CpuCall& call) { throw UnsupportedError(call.attributes.text("message")); },
      .may_run_on_host = true,
  });
  return op;
}

/// A function that fails in any run that needs it.
LinearFunction failing(const std::string& message) {
  return [message](const Value& x) { return refusal()({x}, {{"message", message}})[0]; };
}

Value scalar_option(std::string_view name, std::string_view option, const Operand& given,
                    const Value& b, DType dtype) {
  if (const auto* const number = std::get_if<Scalar>(&given.content())) {
    const double real = std::visit([](auto x) { return static_cast<double>(x); }, number->number());
    if (!(real >= 0))
      fail<ArgumentError>("{}: expected {} to be 0 or more, got {}", name, option, real);
    return full(b.graph(), {}, *number, dtype);
  }
  const auto& value = std::get<Value>(given.content());
  if (value.rank() != 0) {
    reject<ShapeError>(value, "{}: expected a scalar as {}, got {}", name, option,
                       to_string(value.type()));
  }
  return astype(stop_gradient(value), dtype).with_weakness(false);
}

/// One solver's system. All that does not depend on the right-hand side is prepared once.
class Problem {
 public:
  /// `b` and `x` are vectors of the types that the system has.
  Problem(std::string name, Solver solver, const LinearOperator& a, const Value& b, const Value& x,
          const SolverOptions& options)
      : name_(std::move(name)),
        solver_(solver),
        restart_(std::clamp<std::int64_t>(x.size(), 1, options.restart)),
        limits_{scalar_option(name_, "max_iter",
                              options.max_iter.value_or(kIterationsPerUnknown * x.size()), b,
                              DType::I64),
                scalar_option(name_, "tol", options.tol, b, b.dtype()),
                scalar_option(name_, "atol", options.atol, b, b.dtype())} {
    const auto preconditioner = options.preconditioner.value_or(Preconditioner::None);
    const auto* const kind = std::get_if<Preconditioner>(&preconditioner);
    if (const CSR* const matrix = std::get_if<CSR>(&a.content())) {
      take_matrix(matrix->with_values(astype(matrix->values(), b.dtype())),
                  kind != nullptr ? *kind : Preconditioner::None);
    } else if (kind != nullptr && *kind != Preconditioner::None) {
      fail<ArgumentError>("{}: expected a function as the preconditioner of a matrix-free A",
                          name_);
    } else {
      take_function(std::get<LinearFunction>(a.content()), b, x);
    }
    if (kind == nullptr) take_preconditioner(std::get<LinearFunction>(preconditioner), b);
  }

  /// x, and then the info. `x0` may be null, except for least squares.
  Values solve(const Value& b, const Value& x0, bool warns) const {
    return solver_ == Solver::LeastSquares ? solve_rectangular(b, x0, warns)
                                           : solve_square(b, x0, warns);
  }

 private:
  /// A or Aᵀ.
  struct Direction {
    LinearFunction multiply;
    LinearFunction precondition = std::identity();
  };

  bool is_symmetric() const { return solver_ == Solver::ConjugateGradients; }

  void take_matrix(const CSR& a, Preconditioner kind) {
    const auto product_with = [](const CSR& matrix) {
      return [matrix](const Value& x) { return matmul(matrix, x); };
    };
    const auto preconditioner_of = [&](const CSR& matrix) {
      return make_preconditioner(name_, kind, matrix.with_values(stop_gradient(matrix.values())));
    };
    // Even conjugate gradients need Aᵀ: they often converge on a matrix that is not symmetric.
    const CSR turned = transpose(a);
    forward_ = {product_with(a), preconditioner_of(a)};
    backward_ = {product_with(turned),
                 is_symmetric() ? forward_.precondition : preconditioner_of(turned)};
  }

  void take_function(const LinearFunction& a, const Value& b, const Value& x) {
    forward_.multiply = backward_.multiply = traced_once(name_, "A's result", a, x, b);
    if (solver_ == Solver::LeastSquares) {
      backward_.multiply =
          traced_once(name_, "transpose", transpose_of(forward_.multiply, x), b, x);
    } else if (!is_symmetric()) {
      backward_.multiply =
          transpose_or(name_, forward_.multiply, b, [&](const std::string& reason) {
            return failing(
                fmt::format("{}: reverse mode needs the transpose of A: {}", name_, reason));
          });
    }
  }

  void take_preconditioner(const LinearFunction& function, const Value& b) {
    forward_.precondition = backward_.precondition =
        traced_once(name_, "the preconditioner's result", function, b, b);
    if (is_symmetric()) return;
    backward_.precondition = transpose_or(
        name_, forward_.precondition, b, [&](const std::string&) { return forward_.precondition; });
  }

  Solution run(const Direction& direction, const Value& b, const Value& x0,
               const Limits& limits) const {
    const auto method = [&](const Cycle& cycle) {
      const auto& [multiply, precondition] = direction;
      if (is_symmetric()) return conjugate_gradients(multiply, precondition, cycle);
      if (solver_ == Solver::Stabilized) {
        return stabilized_biconjugate_gradients(multiply, precondition, cycle);
      }
      return minimal_residuals(multiply, precondition, cycle, restart_);
    };
    return refine(direction.multiply, method, b, x0, limits);
  }

  /// A tangent has a scale of its own, so its solve has only a relative tolerance.
  Limits derivative_limits(const Value& b) const {
    const Value derived =
        minimum(divided(limits_.atol, norm_of(stop_gradient(b))), kLoosestDerivedTolerance);
    const Value is_absolute = logical_and(equal(limits_.tol, 0), limits_.atol > 0);
    return {limits_.max_iter, where(is_absolute, derived, limits_.tol), zeros_like(limits_.atol)};
  }

  Values reported(const Solution& solution, bool warns) const {
    const SolveInfo& info = solution.info;
    if (warns) warn_unless_converged(name_, info);
    return {solution.x, info.converged, info.iterations, info.residual, info.status};
  }

  Value derivative_of(const Solution& solution) const {
    warn_unless_converged(name_ + ": the solve for a derivative", solution.info);
    return solution.x;
  }

  Values solve_square(const Value& b, const Value& x0, bool warns) const {
    const Limits limits = derivative_limits(b);
    const auto again = [&](const Direction& direction) {
      return [&](const Value& right) { return derivative_of(run(direction, right, {}, limits)); };
    };
    const transforms::LinearSystem system{
        .multiply = forward_.multiply,
        .solve =
            [&](const Value& right) { return reported(run(forward_, right, x0, limits_), warns); },
        .solve_transposed = again(backward_),
        .solve_tangent = again(forward_)};
    return transforms::linear_solve(name_, system, b);
  }

  /// Let T be the taller of A and Aᵀ. The implicit rule sees the symmetric system
  /// u + T v = f, Tᵀ u = g. For a tall A, that holds for u = b - A x, v = x, f = b and g = 0.
  /// For a wide one, it holds for u = x, f = x0 and g = b.
  Values solve_rectangular(const Value& b, const Value& x0, bool warns) const {
    const bool is_tall = b.size() >= x0.size();
    const LinearFunction& tall = (is_tall ? forward_ : backward_).multiply;
    const LinearFunction& wide = (is_tall ? backward_ : forward_).multiply;
    const std::int64_t seam = std::max(b.size(), x0.size());
    const auto upper = [&](const Value& both) { return both[Slice{0, seam}]; };
    const auto lower = [&](const Value& both) { return both[Slice{seam, both.size()}]; };
    const Limits limits = derivative_limits(b);

    const auto multiply = [&](const Value& both) {
      return concat({upper(both) + tall(lower(both)), wide(upper(both))});
    };
    const auto solve = [&](const Value& right) {
      const Value f = upper(right);
      const Value g = lower(right);
      Values results = reported(is_tall ? refine_least_squares(tall, wide, f, x0, limits_)
                                        : refine_least_squares(wide, tall, g, f, limits_),
                                warns);
      const Value x = results[0];
      // Only a derivative in A needs the second solve, and the compiler otherwise drops it.
      results[0] =
          is_tall ? concat({f - tall(x), x})
                  : concat({x, refine_least_squares(tall, wide, f - x, zeros_like(g), limits).x});
      return results;
    };
    const auto again = [&](const Value& right) {
      const Value f = upper(right);
      const Value g = lower(right);
      const Value y = derivative_of(refine_least_squares(wide, tall, g, zeros_like(f), limits));
      const Value v = derivative_of(refine_least_squares(tall, wide, f - y, zeros_like(g), limits));
      return concat({f - tall(v), v});
    };
    Values results = transforms::linear_solve(
        name_, {.multiply = multiply, .solve = solve, .solve_tangent = again},
        is_tall ? concat({b, zeros_like(x0)}) : concat({first_guess(b, x0), b}));
    results[0] = is_tall ? lower(results[0]) : upper(results[0]);
    return results;
  }

  std::string name_;
  Solver solver_;
  std::int64_t restart_;
  Limits limits_;
  Direction forward_;
  Direction backward_;
};

/// `b` in the dtype of the solve.
Value checked_right_side(std::string_view name, const CSR* matrix, const Value& b) {
  if (b.rank() != 1 && b.rank() != 2) {
    reject<ShapeError>(b, "{}: expected a vector or a matrix as b, got {}", name,
                       to_string(b.type()));
  }
  if (matrix != nullptr && matrix->rows() != b.extent(0)) {
    reject<ShapeError>(b, "{}: expected b to have the {} rows of A, got {}", name, matrix->rows(),
                       to_string(b.type()));
  }
  const DType dtype = matrix != nullptr ? ops::common_dtype(matrix->values(), b) : b.dtype();
  if (dtype != DType::F32 && dtype != DType::F64) {
    reject<DTypeError>(b, "{}: expected b to be f32 or f64, got {}", name, to_string(b.type()));
  }
  return astype(b, dtype).with_weakness(false);
}

Shape solution_shape(std::string_view name, Solver solver, const CSR* matrix, const Value& b,
                     const Value& x0) {
  Shape shape = b.shape();
  if (solver == Solver::LeastSquares && matrix != nullptr) {
    shape[0] = matrix->columns();
  } else if (solver == Solver::LeastSquares && x0 && x0.rank() > 0) {
    shape[0] = x0.extent(0);
  } else if (matrix != nullptr && matrix->rows() != matrix->columns()) {
    reject<ShapeError>(b, "{}: expected a square matrix, got the shape {}", name,
                       to_string(matrix->shape()));
  }
  if (x0 && is_complex(x0.dtype())) {
    reject<DTypeError>(x0, "{}: expected a real x0, got {}", name, to_string(x0.type()));
  }
  if (x0 && x0.shape() != shape) {
    reject<ShapeError>(x0, "{}: expected x0 to have the shape {}, got {}", name, to_string(shape),
                       to_string(x0.type()));
  }
  return shape;
}

Value run_solver(const char* name, Solver solver, const LinearOperator& a, const Value& given,
                 const SolverOptions& options, SolveInfo* info) {
  if (options.restart < 1) {
    fail<ArgumentError>("{}: expected a restart of 1 or more, got {}", name, options.restart);
  }
  const CSR* const matrix = std::get_if<CSR>(&a.content());
  const Value b = checked_right_side(name, matrix, given);
  const Shape shape = solution_shape(name, solver, matrix, b, options.x0);
  const auto zeros = [&](const Shape& extents) { return full(b.graph(), extents, 0, b.dtype()); };
  const Problem problem(name, solver, a, zeros({b.extent(0)}), zeros({shape[0]}), options);

  Values arguments = {b};
  if (options.x0) {
    arguments.push_back(astype(options.x0, b.dtype()).with_weakness(false));
  } else if (solver == Solver::LeastSquares) {
    arguments.push_back(zeros(shape));
  }
  const auto solve_vector = [&](const Values& vectors) {
    return problem.solve(vectors[0], vectors.size() > 1 ? vectors[1] : Value(), info == nullptr);
  };
  const BatchOptions columns{.in_axes = BatchAxes(arguments.size(), 1),
                             .out_axes = {1, 0, 0, 0, 0}};
  const Values results =
      b.rank() == 1 ? solve_vector(arguments) : vmap(solve_vector, columns)(arguments);
  if (info != nullptr) *info = {results[1], results[2], results[3], results[4]};
  return results[0];
}

}  // namespace

Value cg(const LinearOperator& a, const Value& b, const SolverOptions& options, SolveInfo* info) {
  return run_solver("cg", Solver::ConjugateGradients, a, b, options, info);
}

Value pcg(const LinearOperator& a, const Value& b, const SolverOptions& options, SolveInfo* info) {
  SolverOptions chosen = options;
  if (!chosen.preconditioner) chosen.preconditioner = Preconditioner::Jacobi;
  return run_solver("pcg", Solver::ConjugateGradients, a, b, chosen, info);
}

Value bicgstab(const LinearOperator& a, const Value& b, const SolverOptions& options,
               SolveInfo* info) {
  return run_solver("bicgstab", Solver::Stabilized, a, b, options, info);
}

Value gmres(const LinearOperator& a, const Value& b, const SolverOptions& options,
            SolveInfo* info) {
  return run_solver("gmres", Solver::MinimalResiduals, a, b, options, info);
}

Value lsqr(const LinearOperator& a, const Value& b, const SolverOptions& options, SolveInfo* info) {
  if (options.preconditioner) fail<ArgumentError>("lsqr: expected no preconditioner, got one");
  return run_solver("lsqr", Solver::LeastSquares, a, b, options, info);
}

std::vector<CustomOp> solver_operations() { return {refusal()}; }

}  // namespace adjoin::sparse
