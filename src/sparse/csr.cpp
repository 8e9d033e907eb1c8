// The public functions of sparse matrices, except for solves.
#include <utility>

#include "adjoin/arrays.hpp"
#include "adjoin/ops.hpp"
#include "ops/operands.hpp"
#include "ops/wide.hpp"
#include "sparse/operations.hpp"
#include "sparse/products.hpp"

namespace adjoin::sparse {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;
using TypeSpan = std::span<const TensorType>;

/// A vector as a batch of one, and back.
Value as_batch(const Value& vector) { return expand_dims(vector, 0); }
Value as_vector(const Value& batch) { return reshape(batch, {batch.size()}); }

std::optional<Rows> constant_rows(const CSR& a) {
  const std::optional<Array> col_idx = constant_of(a.col_idx());
  const std::optional<Array> row_ptr = constant_of(a.row_ptr());
  if (!col_idx || !row_ptr) return std::nullopt;
  return checked_rows({*col_idx, *row_ptr}, a.shape());
}

CSR with_constant_pattern(const Value& values, const Rows& pattern, const Shape& shape) {
  const DType dtype = index_dtype(shape, pattern.entries());
  Graph graph = values.graph();
  return {values, graph.constant(to_array(pattern.col_idx, dtype)),
          graph.constant(to_array(pattern.row_ptr, dtype)), shape};
}

Value take_constant(const Value& values, const Indices& indices) {
  const DType dtype = index_dtype({0, values.size()}, std::ssize(indices));
  const Value places = values.graph().constant(to_array(indices, dtype));
  return as_vector(take_entries(as_batch(values), as_batch(places)));
}

/// The matrix whose entries are sums of `values`.
CSR assembled(const Value& values, const Assembly& assembly, const Shape& shape) {
  const CSR sums = with_constant_pattern(ones_like(values), assembly.summands,
                                         {assembly.pattern.entries(), values.size()});
  return with_constant_pattern(matmul(sums, values), assembly.pattern, shape);
}

// Patterns that are known only at run time

/// (rows, columns) to (col_idx, row_ptr, the triplet of each entry).
const CustomOp& sort_triplets() {
  const auto infer = [](TypeSpan operands, const Attributes& attributes) -> Types {
    const Shape& shape = attributes.integers("shape");
    const Shape& list = operands[0].shape;
    const DType dtype = index_dtype(shape, list[1]);
    return {{list, dtype}, {{list[0], shape[0] + 1}, dtype}, {list, dtype}};
  };
  const auto kernel = [](const KernelCall& call) {
    const Shape& shape = call.attributes.integers("shape");
    const Indices rows = ops::widen<int64_t>(call.operands[0]);
    const Indices columns = ops::widen<int64_t>(call.operands[1]);
    require_inside(rows, columns, shape);
    Rows groups = group_by(rows, shape[0]);
    ops::narrow(groups.col_idx, call.results[2]);
    for (int64_t& entry : groups.col_idx) entry = columns[entry];
    ops::narrow(groups.col_idx, call.results[0]);
    ops::narrow(groups.row_ptr, call.results[1]);
  };
  static const CustomOp op(pattern_operation("csr_from_triplets", infer, kernel));
  return op;
}

/// The entries beyond the products repeat the last column, and their factors are one past the end.
void expand_on_host(const KernelCall& call) {
  const Rows left({call.operands[0], call.operands[1]});
  const Rows right({call.operands[2], call.operands[3]});
  const int64_t size = call.attributes.integer("size");
  if (const int64_t count = count_products(left, right); count > size) {
    fail<IndexError>("matmul: the sparse matrices have {} products of entries, but size is {}",
                     count, size);
  }
  Expansion product = expand_product(left, right);
  Indices& columns = product.pattern.col_idx;
  columns.resize(size, columns.empty() ? 0 : columns.back());
  product.pattern.row_ptr.back() = size;
  product.left.resize(size, left.entries());
  product.right.resize(size, right.entries());
  ops::narrow(columns, call.results[0]);
  ops::narrow(product.pattern.row_ptr, call.results[1]);
  ops::narrow(product.left, call.results[2]);
  ops::narrow(product.right, call.results[3]);
}

Types infer_expansion(TypeSpan operands, const Attributes& attributes) {
  const int64_t size = attributes.integer("size");
  const DType dtype =
      promote(promote(operands[0].dtype, operands[2].dtype), index_dtype({0, 0}, size));
  const TensorType list{{operands[0].shape[0], size}, dtype};
  return {list, {operands[1].shape, dtype}, list, list};
}

const CustomOp& expansion_op() {
  static const CustomOp op([] {
    OpDefinition definition =
        pattern_operation("csr_expand_product", infer_expansion, expand_on_host);
    definition.may_run_early = false;
    return definition;
  }());
  return op;
}

CSR product_of_size(const CSR& a, const CSR& b, int64_t size) {
  if (size < 0) ops::reject<ShapeError>(a.values(), "matmul: expected a size, got {}", size);
  if (a.rows() == 0 || b.columns() == 0) size = 0;
  const Structure left = checked(a);
  const Structure right = checked(b);
  const Values lists =
      expansion_op()({left.col_idx, left.row_ptr, right.col_idx, right.row_ptr}, {{"size", size}});
  const auto factors = [](const CSR& matrix, const Value& entries) {
    return as_vector(take_entries(as_batch(pad(matrix.values(), {{0, 1}})), entries));
  };
  return {factors(a, lists[2]) * factors(b, lists[3]),
          as_vector(lists[0]),
          as_vector(lists[1]),
          {a.rows(), b.columns()}};
}

}  // namespace

CSR::CSR(const Value& values, const Value& col_idx, const Value& row_ptr, Shape shape)
    : values_(values.with_weakness(false)),
      col_idx_(col_idx.with_weakness(false)),
      row_ptr_(row_ptr.with_weakness(false)),
      shape_(std::move(shape)) {
  require_pattern_types("CSR", col_idx_.type(), row_ptr_.type(), shape_);
  require_values("CSR", values_.type(), col_idx_.type());
}

CSR::CSR(Graph graph, const HostCSR& matrix)
    : CSR(graph.constant(matrix.values), graph.constant(matrix.col_idx),
          graph.constant(matrix.row_ptr), matrix.shape) {}

CSR CSR::with_values(const Value& values) const { return {values, col_idx_, row_ptr_, shape_}; }

Value matmul(const CSR& a, const Value& x) {
  const Value block = as_block("matmul", a, x, a.columns());
  const Value result =
      multiply_rows(checked(a), as_batch(astype(a.values(), block.dtype())), block);
  return reshape(result, ops::replace_axes(x.shape(), 0, 1, {a.rows()}));
}

Value matmul(const Value& x, const CSR& a) {
  if ((x.rank() != 1 && x.rank() != 2) || x.extent(-1) != a.rows()) {
    ops::reject<ShapeError>(x,
                            "matmul: expected a vector or a matrix of {} columns for a {} x {} "
                            "sparse matrix, got {}",
                            a.rows(), a.rows(), a.columns(), to_string(x.type()));
  }
  if (x.rank() == 1) return matmul(transpose(a), x);
  return matrix_transpose(matmul(transpose(a), matrix_transpose(x)));
}

CSR matmul(const CSR& a, const CSR& b, std::optional<int64_t> size) {
  if (a.columns() != b.rows()) {
    ops::reject<ShapeError>(a.values(), "matmul: inner sizes must agree, got {} and {}",
                            to_string(a.shape()), to_string(b.shape()));
  }
  if (size) return product_of_size(a, b, *size);
  const std::optional<Rows> left = constant_rows(a);
  const std::optional<Rows> right = constant_rows(b);
  if (!left || !right) {
    ops::reject<ArgumentError>(a.values(),
                               "matmul: expected a size for the product of sparse "
                               "matrices whose patterns are not constants");
  }
  const Shape shape = {a.rows(), b.columns()};
  const Expansion product = expand_product(*left, *right);
  return assembled(
      take_constant(a.values(), product.left) * take_constant(b.values(), product.right),
      assemble(rows_of_entries(product.pattern), product.pattern.col_idx, shape), shape);
}

CSR transpose(const CSR& a) {
  const Shape shape = {a.columns(), a.rows()};
  if (const std::optional<Rows> rows = constant_rows(a)) {
    const auto [pattern, sources] = transposed(*rows, a.columns());
    return with_constant_pattern(take_constant(a.values(), sources), pattern, shape);
  }
  const auto [structure, sources] = transposed(checked(a));
  return {as_vector(take_entries(as_batch(a.values()), sources)), as_vector(structure.col_idx),
          as_vector(structure.row_ptr), shape};
}

Value transpose_values(const CSR& a, const Value& col_idx_t, const Value& row_ptr_t) {
  require_pattern_types("transpose_values", col_idx_t.type(), row_ptr_t.type(),
                        {a.columns(), a.rows()});
  require_values("transpose_values", a.values().type(), col_idx_t.type());
  const Value sources = transposed(checked(a), {col_idx_t, row_ptr_t}).sources;
  return as_vector(take_entries(as_batch(a.values()), sources));
}

CSR from_triplets(const Value& values, const Value& rows, const Value& columns,
                  const Shape& shape) {
  require_shape("from_triplets", shape);
  for (const Value& indices : {rows, columns}) {
    require_indices("from_triplets", indices.type());
    require_values("from_triplets", values.type(), indices.type());
  }
  const std::optional<Array> known_rows = constant_of(rows);
  const std::optional<Array> known_columns = constant_of(columns);
  if (known_rows && known_columns) {
    return assembled(
        values.with_weakness(false),
        assemble(ops::widen<int64_t>(*known_rows), ops::widen<int64_t>(*known_columns), shape),
        shape);
  }
  const Values lists = sort_triplets()({as_batch(rows), as_batch(columns)}, {{"shape", shape}});
  return {as_vector(take_entries(as_batch(values), lists[2])), as_vector(lists[0]),
          as_vector(lists[1]), shape};
}

Value diagonal(const CSR& a) {
  const Value sums = diagonal_entries(checked(a), as_batch(a.values()));
  return as_vector(sums)[Slice{.stop = std::min(a.rows(), a.columns())}];
}

Value to_dense(const CSR& a) {
  const Structure structure = checked(a);
  Value zeros = full(a.values().graph(), a.shape(), 0, a.dtype());
  if (zeros.size() == 0) return zeros;
  return scatter_add(zeros, {as_vector(rows_of_entries(structure)), a.col_idx()}, a.values(),
                     {.mode = IndexMode::Clamp});
}

std::vector<CustomOp> assembly_operations() { return {sort_triplets(), expansion_op()}; }

}  // namespace adjoin::sparse
