#include "sparse/products.hpp"

#include <algorithm>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "adjoin/ops.hpp"
#include "compiler/sparse_rows.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"
#include "sparse/operations.hpp"

namespace adjoin::sparse {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;
using TypeSpan = std::span<const TensorType>;
using Flags = std::vector<bool>;

// Products and samples take (col_idx, row_ptr, left, right), and are linear in each of the last
// two.

Structure structure_of(const CustomCall& call) {
  return {call.operands[0], call.operands[1], call.types[3].shape[1]};
}

Values bilinear_jvp(const CustomCall& call, const Values& /*results*/, const Values& tangents) {
  Value total;
  for (const std::size_t varied : {2, 3}) {
    if (!tangents[varied]) continue;
    Values operands = call.operands;
    operands[varied] = tangents[varied];
    total = ops::add_tangents(total, call.op(operands)[0]);
  }
  return {total};
}

void require_one_linear(const CustomCall& call) {
  if (call.operands[2] || call.operands[3]) return;
  fail<UnsupportedError>("cannot transpose {}: it is not linear in both operands", call.op.name());
}

Values product_transpose(const CustomCall& call, const Values& cotangents) {
  require_one_linear(call);
  const Structure structure = structure_of(call);
  if (const Value& x = call.operands[3]) {
    return {{}, {}, sample_entries(structure, cotangents[0], x), {}};
  }
  return {{}, {}, {}, multiply_transposed(structure, call.operands[2], cotangents[0])};
}

Values sample_transpose(const CustomCall& call, const Values& cotangents) {
  require_one_linear(call);
  const Structure structure = structure_of(call);
  if (const Value& right = call.operands[3]) {
    return {{}, {}, multiply_rows(structure, cotangents[0], right), {}};
  }
  return {{}, {}, {}, multiply_transposed(structure, cotangents[0], call.operands[2])};
}

/// The last operand is all ones.
Values diagonal_transpose(const CustomCall& call, const Values& cotangents) {
  const Structure structure = structure_of(call);
  const Value of_rows = sample_entries(structure, cotangents[0], call.operands[3]);
  return {{}, {}, where(equal(structure.col_idx, rows_of_entries(structure)), of_rows, 0), {}};
}

/// As `batch_all`, but a single pattern, in the `count` operands from `first` on, stays single.
Values batch_sharing(const CustomCall& call, const Flags& is_batched, std::size_t first,
                     std::size_t count) {
  const auto is_shared = [&](std::size_t i) { return i >= first && i < first + count; };
  int64_t size = 0;
  for (std::size_t i = 0; i < is_batched.size(); ++i) {
    if (is_shared(i) && (is_batched[i] || call.operands[i].extent(0) != 1)) {
      return batch_all(call, is_batched);
    }
    if (is_batched[i]) size = call.operands[i].extent(0);
  }
  Values operands = call.operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (is_shared(i)) continue;
    if (!is_batched[i]) operands[i] = ops::repeat_for_batch(operands[i], size);
    operands[i] = ops::with_axes_merged(operands[i], 0);
  }
  const Value result = call.op(operands, call.attributes)[0];
  Shape shape = result.shape();
  shape[0] /= size;
  return {reshape(result, ops::prepend(size, shape))};
}

/// An operation whose decomposition is `anchor`.
OpDefinition anchored(std::string name, const ir::OpDef& anchor) {
  const auto infer = [&anchor](TypeSpan operands, const Attributes& /*attributes*/) {
    return anchor.infer(anchor, operands, {});
  };
  const auto decompose = [&anchor, infer](const CustomCall& call) -> Values {
    const auto is_empty = [](const Value& operand) { return operand.size() == 0; };
    if (std::ranges::none_of(call.operands, is_empty)) return {ir::apply(anchor, call.operands)};
    // A sum of nothing, for a pattern that is sound.
    const TensorType type = infer(call.types, {})[0];
    const Value zero = astype(slice(call.operands[1], {{.stop = 1}, {.stop = 1}}), type.dtype);
    return {broadcast_to(reshape(zero, {}), type.shape)};
  };
  return {.name = std::move(name), .infer = infer, .decompose = decompose, .jvp = bilinear_jvp};
}

// take_entries

Values decompose_take(const CustomCall& call) {
  const Value& values = call.operands[0];
  const Value& indices = call.operands[1];
  if (indices.extent(0) > 1) return {take_along_axis(values, indices, 1, IndexMode::Clamp)};
  return {take(values, squeeze(indices, {0}), 1, IndexMode::Clamp)};
}

/// Taking is a product with a matrix that has a single 1 in each row.
Values take_transpose(const CustomCall& call, const Values& cotangents) {
  const Value& indices = call.operands[1];
  const int64_t entries = indices.extent(1);
  const Value row_ptr = broadcast_to(arange(indices.graph(), entries + 1, indices.dtype()),
                                     {indices.extent(0), entries + 1});
  const Structure sums = transposed({indices, row_ptr, call.types[0].shape[1]}).structure;
  const Value shares = multiply_rows(sums, ones_like(cotangents[0]), expand_dims(cotangents[0], 2));
  return {squeeze(shares, {2}), {}};
}

const CustomOp& product_op() {
  static const CustomOp op([] {
    OpDefinition definition = anchored("csr_matmul", compiler::kSparseProduct);
    definition.transpose = product_transpose;
    definition.batch = batch_columns;
    return definition;
  }());
  return op;
}

const CustomOp& diagonal_op() {
  static const CustomOp op([] {
    OpDefinition definition = anchored("csr_diagonal", compiler::kSparseDiagonalProduct);
    definition.transpose = diagonal_transpose;
    definition.batch = batch_rows;
    return definition;
  }());
  return op;
}

const CustomOp& sample_op() {
  static const CustomOp op([] {
    OpDefinition definition = anchored("csr_sample", compiler::kSparseSample);
    definition.transpose = sample_transpose;
    definition.batch = batch_rows;
    return definition;
  }());
  return op;
}

const CustomOp& take_op() {
  static const CustomOp op({
      .name = "csr_take",
      .infer = [](TypeSpan operands, const Attributes& /*attributes*/) -> Types {
        return {{{operands[0].shape[0], operands[1].shape[1]}, operands[0].dtype}};
      },
      .decompose = decompose_take,
      .jvp = [](const CustomCall& call, const Values& /*results*/,
                const Values& tangents) { return call.op({tangents[0], call.operands[1]}); },
      .transpose = take_transpose,
      .batch = [](const CustomCall& call,
                  const Flags& is_batched) { return batch_sharing(call, is_batched, 1, 1); },
  });
  return op;
}

}  // namespace

Value multiply_rows(const Structure& structure, const Value& values, const Value& x) {
  return product_op()({structure.col_idx, structure.row_ptr, values, x})[0];
}

Value diagonal_entries(const Structure& structure, const Value& values) {
  const Value ones =
      full(values.graph(), {values.extent(0), structure.columns, 1}, 1, values.dtype());
  return diagonal_op()({structure.col_idx, structure.row_ptr, values, ones})[0];
}

Value multiply_transposed(const Structure& structure, const Value& values, const Value& x) {
  const auto [turned, sources] = transposed(structure);
  return multiply_rows(turned, take_entries(values, sources), x);
}

Value sample_entries(const Structure& structure, const Value& left, const Value& right) {
  return sample_op()({structure.col_idx, structure.row_ptr, left, right})[0];
}

Value rows_of_entries(const Structure& structure) {
  const Graph graph = structure.row_ptr.graph();
  const DType dtype = structure.row_ptr.dtype();
  const Value numbers = reshape(arange(graph, structure.rows(), dtype), {1, structure.rows(), 1});
  return sample_entries(structure, numbers, full(graph, {1, structure.columns, 1}, 1, dtype));
}

Value take_entries(const Value& values, const Value& indices) {
  return take_op()({values, indices})[0];
}

Value as_block(std::string_view operation, const CSR& a, const Value& x, int64_t rows) {
  if ((x.rank() != 1 && x.rank() != 2) || x.extent(0) != rows) {
    ops::reject<ShapeError>(x,
                            "{}: expected a vector or a matrix of {} rows for a {} x {} sparse "
                            "matrix, got {}",
                            operation, rows, a.rows(), a.columns(), to_string(x.type()));
  }
  const DType dtype = ops::common_dtype(a.values(), x);
  if (dtype != DType::F32 && dtype != DType::F64) {
    ops::reject<DTypeError>(x, "{}: expected real numbers, got {}", operation, to_string(x.type()));
  }
  return reshape(astype(x, dtype), {1, rows, x.rank() == 1 ? 1 : x.extent(1)}).with_weakness(false);
}

Values batch_rows(const CustomCall& call, const Flags& is_batched) {
  return batch_sharing(call, is_batched, 0, 2);
}

Values batch_columns(const CustomCall& call, const Flags& is_batched) {
  if (std::ranges::count(is_batched, true) > 1 || !is_batched.back()) {
    return batch_rows(call, is_batched);
  }
  const Value& x = call.operands.back();
  Values operands = call.operands;
  operands.back() = ops::with_axes_merged(ops::with_axis_moved(x, 0, 2), 2);
  const Value result = call.op(operands, call.attributes)[0];
  const Shape apart = {result.extent(0), result.extent(1), x.extent(0), x.extent(3)};
  return {ops::with_axis_moved(reshape(result, apart), 2, 0)};
}

std::vector<CustomOp> product_operations() {
  return {product_op(), diagonal_op(), sample_op(), take_op()};
}

}  // namespace adjoin::sparse
