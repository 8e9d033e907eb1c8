// The iterative solvers. Each Python function is first given the graph that it is traced into.
#include "adjoin/solvers.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "binding.hpp"

namespace adjoin::python {
namespace {

using sparse::Preconditioner;

sparse::LinearFunction linear_function(nb::handle function) {
  return [function](const Value& x) { return nb::cast<Value>(function(x.graph(), x)); };
}

sparse::LinearOperator linear_operator(nb::handle a) {
  if (nb::isinstance<sparse::CSR>(a)) return nb::cast<sparse::CSR>(a);
  return linear_function(a);
}

/// Gives x, and then the info if `returns_info`. `preconditioner` is a name or a function.
std::vector<Value> solve(std::string_view solver, const Graph& graph, nb::handle a, const Value& b,
                         bool is_weak, const std::optional<Value>& x0,
                         const std::optional<Value>& max_iter, const Value& tol, const Value& atol,
                         nb::handle preconditioner, std::int64_t restart, bool returns_info) {
  const std::map<std::string_view, decltype(&sparse::cg)> solvers = {{"cg", sparse::cg},
                                                                     {"pcg", sparse::pcg},
                                                                     {"bicgstab", sparse::bicgstab},
                                                                     {"gmres", sparse::gmres},
                                                                     {"lsqr", sparse::lsqr}};
  const std::map<std::string_view, Preconditioner> kinds = {{"none", Preconditioner::None},
                                                            {"jacobi", Preconditioner::Jacobi},
                                                            {"ic0", Preconditioner::IC0},
                                                            {"ilu0", Preconditioner::ILU0}};
  sparse::SolverOptions options{
      .tol = tol, .atol = atol, .x0 = x0.value_or(Value()), .restart = restart};
  if (max_iter) options.max_iter = *max_iter;
  if (nb::isinstance<nb::str>(preconditioner)) {
    options.preconditioner = kinds.at(nb::cast<std::string_view>(preconditioner));
  } else if (!preconditioner.is_none()) {
    options.preconditioner = linear_function(preconditioner);
  }
  // A solve joins the graph of its b, which may come from around the one that is being traced.
  const Value right = where(full(graph, {}, true, DType::Bool), b, b).with_weakness(is_weak);
  sparse::SolveInfo info;
  const Value x =
      solvers.at(solver)(linear_operator(a), right, options, returns_info ? &info : nullptr);
  if (!returns_info) return {x};
  return {x, info.converged, info.iterations, info.residual, info.status};
}

/// The function is kept for the life of the process.
void warn_through(nb::callable function) {
  sparse::set_warning_handler([kept = function.release()](std::string_view message) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    kept(message);
  });
}

}  // namespace

void bind_solvers(nb::module_& module) {
  const auto required = nb::arg();
  const auto optional = nb::arg().none();
  module.def("solve_iteratively", solve, required, required, required, required, required, optional,
             optional, required, required, optional, required, required);
  module.def("solve_status_name", [](std::uint8_t code) {
    return sparse::status_name(static_cast<sparse::SolveStatus>(code));
  });
  module.def("warn_through", warn_through);
}

}  // namespace adjoin::python
