#include "sparse/iterative/preconditioners.hpp"

#include <algorithm>
#include <string>

#include "base/fail.hpp"
#include "compiler/substitution.hpp"
#include "ir/graph.hpp"
#include "ops/wide.hpp"
#include "sparse/iterative/incomplete.hpp"
#include "sparse/operations.hpp"
#include "sparse/products.hpp"

namespace adjoin::sparse {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;
using TypeSpan = std::span<const TensorType>;

/// Whether a preconditioner fails depends on values, so it runs only where its solve does.
CustomOp host_operation(std::string name, decltype(OpDefinition::infer) infer,
                        MemberKernel kernel) {
  OpDefinition definition = pattern_operation(std::move(name), std::move(infer), std::move(kernel));
  definition.may_run_early = false;
  return CustomOp(std::move(definition));
}

/// Takes the first row whose diagonal is 0, or else the number of rows. Gives true, or throws.
const CustomOp& diagonal_report() {
  static const CustomOp op = host_operation(
      "jacobi_report",
      [](TypeSpan operands, const Attributes&) -> Types {
        return {{operands[0].shape, DType::Bool}};
      },
      [](const KernelCall& call) {
        const auto row = call.operands[0].item<int64_t>();
        if (row < call.attributes.integer("rows")) {
          fail<ArgumentError>("{}: Jacobi needs a nonzero diagonal, but that of row {} is 0",
                              call.attributes.text("operation"), row);
        }
        call.results[0].mutable_span<bool>()[0] = true;
      });
  return op;
}

LinearFunction jacobi(std::string_view operation, const CSR& a) {
  const Value entries = diagonal(a);
  const Value row = min(where(equal(entries, 0), arange(entries.graph(), a.rows()), a.rows()));
  const Value is_sound = diagonal_report()(
      {reshape(row, {1, 1})}, {{"operation", std::string(operation)}, {"rows", a.rows()}})[0];
  const Value inverse = where(reshape(is_sound, {}), 1 / entries, 0);
  return [inverse](const Value& x) { return inverse * x; };
}

// The factorisation: (col_idx, row_ptr, values) to all but the last of a substitution's operands.

Types infer_factors(TypeSpan operands, const Attributes& /*attributes*/) {
  const int64_t batch = operands[2].shape[0];
  const int64_t slots = 2 * (operands[1].shape[1] - 1);
  const int64_t entries = std::max<int64_t>(operands[2].shape[1], 1);
  const DType index = index_dtype({slots, slots}, entries);
  const DType real = operands[2].dtype;
  return {{{batch, 3}, index},         {{batch, slots + 1}, index}, {{batch, slots}, index},
          {{batch, slots + 1}, index}, {{batch, entries}, index},   {{batch, entries}, real},
          {{batch, slots}, real}};
}

void factor_on_host(const KernelCall& call) {
  IncompleteFactors factors = factor_incompletely(
      call.attributes.text("operation"), Rows({call.operands[0], call.operands[1]}),
      ops::widen<double>(call.operands[2]), call.attributes.integer("is_cholesky") != 0);
  auto result = call.results.begin();
  const auto deliver = [&](auto&... lists) {
    ((lists.resize(result->size()), ops::narrow(lists, *result++)), ...);
  };
  deliver(factors.level_bounds, factors.levels, factors.rows, factors.starts, factors.columns,
          factors.weights, factors.scales);
}

const CustomOp& substitution() {
  static const CustomOp op({
      .name = "incomplete_solve",
      .infer = [](TypeSpan operands, const Attributes&) -> Types { return {operands.back()}; },
      .decompose = [](const CustomCall& call) -> Values {
        return {ir::apply_all(compiler::kSubstitution, call.operands).back()};
      },
      .batch = batch_columns,
  });
  return op;
}

const CustomOp& incomplete_factors() {
  static const CustomOp op = host_operation("incomplete_factors", infer_factors, factor_on_host);
  return op;
}

LinearFunction incomplete(std::string_view operation, const CSR& a, bool is_cholesky) {
  const Structure structure = checked(a);
  const Values factors = incomplete_factors()(
      {structure.col_idx, structure.row_ptr, expand_dims(a.values(), 0)},
      {{"operation", std::string(operation)}, {"is_cholesky", int64_t{is_cholesky}}});
  return [factors](const Value& x) {
    Values operands = factors;
    operands.push_back(reshape(x, {1, x.size(), 1}));
    return reshape(substitution()(operands)[0], x.shape());
  };
}

}  // namespace

LinearFunction make_preconditioner(std::string_view operation, Preconditioner kind, const CSR& a) {
  if (kind == Preconditioner::None || a.rows() == 0) return std::identity();
  if (kind == Preconditioner::Jacobi) return jacobi(operation, a);
  return incomplete(operation, a, kind == Preconditioner::IC0);
}

std::vector<CustomOp> preconditioner_operations() {
  return {diagonal_report(), substitution(), incomplete_factors()};
}

}  // namespace adjoin::sparse
