// Direct solves, as two operations on the host under the implicit rule. Both take (col_idx,
// row_ptr, values). The first gives a handle of the factors, and the second takes that and b.
#include <utility>

#include "adjoin/ops.hpp"
#include "ir/open_subgraph.hpp"
#include "ops/operands.hpp"
#include "sparse/factored_matrix.hpp"
#include "sparse/operations.hpp"
#include "sparse/products.hpp"
#include "transforms/linear_solve.hpp"

namespace adjoin::sparse {
namespace {

using Types = std::vector<TensorType>;
using TypeSpan = std::span<const TensorType>;
using exec::Handle;

constexpr int64_t kHandleWords = std::tuple_size_v<Handle>;

/// The factors of each member of the batch, which the run then holds. `hints` may be null.
std::vector<FactoredMatrix::Pointer> factor_all(const CpuCall& call, const Handle* hints) {
  std::vector<FactoredMatrix::Pointer> matrices(call.operands[2].shape()[0]);
  call.parallel_for(std::ssize(matrices), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      matrices[i] =
          FactoredMatrix::of({member_of(call.operands[0], i), member_of(call.operands[1], i)},
                             member_of(call.operands[2], i), hints == nullptr ? Handle() : hints[i],
                             call.parallel_for);
    }
  });
  for (const FactoredMatrix::Pointer& matrix : matrices) exec::OpaqueScope::hold(matrix);
  return matrices;
}

void factor_on_host(const CpuCall& call) {
  auto* handle = static_cast<Handle*>(call.results[0].data());
  for (const auto& matrix : factor_all(call, nullptr)) *handle++ = matrix->handle();
}

template <class Real>
void solve_columns(const CpuCall& call) {
  const auto matrices = factor_all(call, static_cast<const Handle*>(call.operands[3].data()));
  const bool is_transposed = call.attributes.integer("is_transposed") != 0;
  const std::span<const Real> b = call.operands[4].span<Real>();
  const std::span<Real> x = call.results[0].mutable_span<Real>();
  const int64_t rows = call.operands[4].shape()[1];
  const int64_t width = call.operands[4].shape()[2];
  call.parallel_for(std::ssize(matrices) * width, [&](int64_t begin, int64_t end) {
    std::vector<double> column(rows);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = (i / width * rows * width) + (i % width);
      for (int64_t row = 0; row < rows; ++row) column[row] = b[first + (row * width)];
      matrices[i / width]->solve(column, is_transposed, call.parallel_for);
      for (int64_t row = 0; row < rows; ++row) {
        x[first + (row * width)] = static_cast<Real>(column[row]);
      }
    }
  });
}

const CustomOp& factor_op() {
  static const CustomOp op({
      .name = "csr_factorize",
      .infer = [](TypeSpan operands, const Attributes& /*attributes*/) -> Types {
        return {{{operands[2].shape[0], kHandleWords}, DType::U64}};
      },
      .batch = batch_rows,
      .cpu = factor_on_host,
      .may_run_on_host = true,
  });
  return op;
}

const CustomOp& solve_op() {
  static const CustomOp op({
      .name = "csr_solve",
      .infer = [](TypeSpan operands, const Attributes& /*attributes*/) -> Types {
        return {operands.back()};
      },
      .batch = batch_columns,
      .cpu =
          [](const CpuCall& call) {
            (call.results[0].dtype() == DType::F32 ? solve_columns<float>
                                                   : solve_columns<double>)(call);
          },
      .may_run_on_host = true,
  });
  return op;
}

void require_square(const CSR& a) {
  if (a.rows() == a.columns()) return;
  ops::reject<ShapeError>(a.values(), "solve: expected a square sparse matrix, got {} x {}",
                          a.rows(), a.columns());
}

Value solve_with(const Factorization& factorization, const Value& b, bool is_transposed) {
  const CSR& a = factorization.matrix();
  const Value block =
      ir::brought_together("solve", {as_block("solve", a, b, a.rows()), a.values(), a.col_idx(),
                                     a.row_ptr(), factorization.factors()})[0];
  if (a.rows() == 0) return reshape(block, b.shape());
  const Structure structure = checked(a);
  const Value values = expand_dims(a.values(), 0);
  const auto solver = [&](bool flag) {
    return [&, flag](const Value& right) {
      return solve_op()({structure.col_idx, structure.row_ptr, values,
                         expand_dims(factorization.factors(), 0), right},
                        {{"is_transposed", int64_t{flag}}})[0];
    };
  };
  const auto multiply = [&](const Value& x) {
    return (is_transposed ? multiply_transposed : multiply_rows)(structure,
                                                                 astype(values, x.dtype()), x);
  };
  const auto solve = [&](const Value& right) { return std::vector{solver(is_transposed)(right)}; };
  return reshape(
      transforms::linear_solve("solve", {multiply, solve, solver(!is_transposed)}, block)[0],
      b.shape());
}

}  // namespace

Factorization::Factorization(CSR matrix, Value factors)
    : matrix_(std::move(matrix)), factors_(std::move(factors)) {
  require_square(matrix_);
  if (factors_.type() == TensorType{{kHandleWords}, DType::U64}) return;
  ops::reject<ArgumentError>(factors_, "Factorization: expected the factors of one matrix, got {}",
                             to_string(factors_.type()));
}

Value Factorization::solve(const Value& b) const { return solve_with(*this, b, false); }

Value Factorization::solve_transposed(const Value& b) const { return solve_with(*this, b, true); }

Factorization factorize(const CSR& a) {
  require_square(a);
  if (a.rows() == 0) return {a, full(a.values().graph(), {kHandleWords}, 0, DType::U64)};
  const Structure structure = checked(a);
  const Value handles =
      factor_op()({structure.col_idx, structure.row_ptr, expand_dims(a.values(), 0)})[0];
  return {a, reshape(handles, {kHandleWords})};
}

Value solve(const CSR& a, const Value& b) { return factorize(a).solve(b); }

std::vector<CustomOp> direct_operations() { return {factor_op(), solve_op()}; }

}  // namespace adjoin::sparse
