// Dense linear algebra.
#include "adjoin/linalg.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"

namespace adjoin::python {
namespace {

using linalg::Basis;
using linalg::Triangle;
using Values = std::vector<Value>;
using Order = std::variant<double, std::string>;

Triangle triangle(bool is_lower) { return is_lower ? Triangle::Lower : Triangle::Upper; }
Basis basis(bool is_complete) { return is_complete ? Basis::Complete : Basis::Reduced; }

std::optional<Triangle> triangle_if_any(std::optional<bool> is_lower) {
  return is_lower ? std::optional(triangle(*is_lower)) : std::nullopt;
}

linalg::NormOrder to_order(const Order& order) {
  if (const auto* number = std::get_if<double>(&order)) return *number;
  const auto& name = std::get<std::string>(order);
  if (name == "fro") return linalg::MatrixNorm::Frobenius;
  if (name == "nuc") return linalg::MatrixNorm::Nuclear;
  throw ArgumentError("expected a norm's order to be a number, fro or nuc, got " + name);
}

void bind_factorizations(nb::module_& module) {
  module.def("linalg_cholesky",
             [](const Value& a, bool is_lower) { return linalg::cholesky(a, triangle(is_lower)); });
  module.def("linalg_lu", [](const Value& a, bool gives_indices) {
    const auto [p, l, u, indices] = linalg::lu(a);
    return Values{gives_indices ? indices : p, l, u};
  });
  module.def("linalg_qr", [](const Value& a, bool is_complete) {
    const auto [q, r] = linalg::qr(a, basis(is_complete));
    return Values{q, r};
  });
  module.def("linalg_eigh", [](const Value& a, std::optional<bool> is_lower) {
    const auto [values, vectors] = linalg::eigh(a, triangle_if_any(is_lower));
    return Values{values, vectors};
  });
  module.def("linalg_eigvalsh", [](const Value& a, std::optional<bool> is_lower) {
    return linalg::eigvalsh(a, triangle_if_any(is_lower));
  });
  module.def("linalg_svd", [](const Value& a, bool is_complete) {
    const auto [u, s, vh] = linalg::svd(a, basis(is_complete));
    return Values{u, s, vh};
  });
  module.def("linalg_svdvals", linalg::svdvals);
  module.def("linalg_slogdet", [](const Value& a) {
    const auto [sign, logabsdet] = linalg::slogdet(a);
    return Values{sign, logabsdet};
  });
}

}  // namespace

void bind_linalg(nb::module_& module) {
  bind_factorizations(module);
  module.def("prefer_lapack", linalg::prefer_lapack);
  module.def("linalg_solve", linalg::solve);
  module.def("linalg_solve_triangular",
             [](const Value& a, const Value& b, bool is_lower, bool is_transposed, bool is_unit) {
               return linalg::solve_triangular(a, b, {triangle(is_lower), is_transposed, is_unit});
             });
  module.def("linalg_lstsq", [](const Value& a, const Value& b, std::optional<double> rtol) {
    const auto [solution, residuals, rank, singular_values] = linalg::lstsq(a, b, rtol);
    return Values{solution, residuals, rank, singular_values};
  });
  module.def("linalg_inv", linalg::inv);
  module.def("linalg_pinv", linalg::pinv);
  module.def("linalg_matrix_rank", linalg::matrix_rank);
  module.def("linalg_det", linalg::det);
  module.def("linalg_expm", linalg::expm);
  module.def("linalg_matrix_power", linalg::matrix_power);
  module.def("linalg_vector_norm",
             [](const Value& x, double order, const std::optional<Axes>& axes, bool keepdims) {
               return linalg::vector_norm(x, order, {axes, keepdims});
             });
  module.def("linalg_matrix_norm", [](const Value& a, const Order& order, bool keepdims) {
    return linalg::matrix_norm(a, to_order(order), keepdims);
  });
  module.def("linalg_norm", [](const Value& x, const std::optional<Order>& order,
                               const std::optional<Axes>& axes, bool keepdims) {
    return linalg::norm(x, order ? std::optional(to_order(*order)) : std::nullopt,
                        {axes, keepdims});
  });
  module.def("linalg_kron", linalg::kron);
  module.def("linalg_outer", linalg::outer);
  module.def("linalg_cross", linalg::cross);
  module.def("linalg_diagonal", linalg::diagonal);
  module.def("linalg_trace", linalg::trace);
}

}  // namespace adjoin::python
