// Sparse matrices, their direct solves and their files.
#include "adjoin/sparse.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "adjoin/matrix_market.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

using sparse::CSR;
using sparse::Factorization;

std::tuple<Array, Array, Array, Shape> parts_of(const sparse::HostCSR& matrix) {
  return {matrix.values, matrix.col_idx, matrix.row_ptr, matrix.shape};
}

void bind_host_functions(nb::module_& module) {
  module.def(
      "csr_transpose_pattern", [](const Array& col_idx, const Array& row_ptr, const Shape& shape) {
        const Unlocked unlocked;
        const sparse::Pattern turned = sparse::csr_transpose_pattern(col_idx, row_ptr, shape);
        return std::tuple(turned.col_idx, turned.row_ptr);
      });
  module.def("check_pattern", sparse::check_pattern);
  module.def("load_matrix_market_file", [](const nb::bytes& path) {
    const std::string name = to_path(path);
    const Unlocked unlocked;
    return parts_of(sparse::load_matrix_market(name));
  });
  module.def("load_matrix_market_bytes", [](const nb::bytes& bytes) {
    const std::span text(bytes.c_str(), bytes.size());
    const Unlocked unlocked;
    return parts_of(sparse::load_matrix_market(std::as_bytes(text)));
  });
  module.def("save_matrix_market",
             [](const nb::bytes& path, const Array& values, const Array& col_idx,
                const Array& row_ptr, const Shape& shape) {
               const std::string name = to_path(path);
               const Unlocked unlocked;
               sparse::save_matrix_market(name, {values, col_idx, row_ptr, shape});
             });
  module.def("direct_solve_counts", [] {
    const auto [orderings, cholesky, lu, live] = sparse::direct_solve_counts();
    return std::tuple(orderings, cholesky, lu, live);
  });
}

}  // namespace

void bind_sparse(nb::module_& module) {
  nb::class_<CSR>(module, "CSR")
      .def(nb::init<Value, Value, Value, Shape>())
      .def("parts", [](const CSR& a) { return std::vector{a.values(), a.col_idx(), a.row_ptr()}; })
      .def("matmul", [](const CSR& a, const Value& x) { return sparse::matmul(a, x); })
      .def("rmatmul", [](const CSR& a, const Value& x) { return sparse::matmul(x, a); })
      .def("times", [](const CSR& a, const CSR& b,
                       std::optional<std::int64_t> size) { return sparse::matmul(a, b, size); })
      .def("transpose", sparse::transpose)
      .def("transpose_values", sparse::transpose_values)
      .def("diagonal", sparse::diagonal)
      .def("to_dense", sparse::to_dense)
      .def("factors", [](const CSR& a) { return sparse::factorize(a).factors(); })
      .def("solve", sparse::solve)
      .def("solve_with",
           [](const CSR& a, const Value& factors, const Value& b, bool is_transposed) {
             const Factorization factorization(a, factors);
             return is_transposed ? factorization.solve_transposed(b) : factorization.solve(b);
           });
  module.def("from_triplets", sparse::from_triplets);
  bind_host_functions(module);
}

}  // namespace adjoin::python
