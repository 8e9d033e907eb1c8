#include "linalg/matrices.hpp"

#include <algorithm>

#include "ir/open_subgraph.hpp"
#include "ops/operands.hpp"

namespace adjoin::linalg {
namespace {

/// The libraries count in 32 bits, and the largest workspace is a little over four matrices.
constexpr int64_t kMostElements = 500'000'000;

Value with_rank(const Value& x, int64_t rank) {
  return reshape(x, ops::replace_axes(x.shape(), 0, 0, Shape(rank - x.rank(), 1)));
}

}  // namespace

void require_matrices(std::string_view operation, const Value& a, Form form) {
  if (a.rank() < 2 || (form == Form::Square && a.extent(-1) != a.extent(-2))) {
    ops::reject<ShapeError>(a, "{}: expected a {}matrix or a batch of them, got {}", operation,
                            form == Form::Square ? "square " : "", to_string(a.type()));
  }
}

void require_size(std::string_view operation, const Value& a, int64_t rows, int64_t columns) {
  if (rows > kMostElements / std::max<int64_t>(columns, 1)) {
    ops::reject<UnsupportedError>(
        a, "{}: expected matrices of at most {} elements, but {} needs one of {} by {}", operation,
        kMostElements, to_string(a.type()), rows, columns);
  }
}

Value real_matrices(std::string_view operation, const Value& a, Form form) {
  require_matrices(operation, a, form);
  const DType dtype = ops::real_dtype(a.dtype());
  if (is_complex(a.dtype()) || (dtype != DType::F32 && dtype != DType::F64)) {
    ops::reject<DTypeError>(a, "{}: expected f32, f64 or integers, got {}", operation,
                            to_string(a.type()));
  }
  require_size(operation, a, a.extent(-2), a.extent(-1));
  return astype(a, dtype);
}

System::System(std::string_view operation, const Value& matrix, const Value& right_side, Form form)
    : is_vector(right_side.rank() == 1) {
  require_matrices(operation, matrix, form);
  const Value columns = is_vector ? expand_dims(right_side, -1) : right_side;
  if (columns.rank() < 2 || columns.extent(-2) != matrix.extent(-2) ||
      !ops::broadcast_shapes(batch_of(matrix.shape()), batch_of(columns.shape()))) {
    ops::reject<ShapeError>(matrix,
                            "{}: expected a vector of {} elements, or matrices of as many rows "
                            "whose batch broadcasts with that of {}, got {}",
                            operation, matrix.extent(-2), to_string(matrix.type()),
                            to_string(right_side.type()));
  }
  const Values both = ops::promote_all(ir::brought_together(operation, {matrix, columns}));
  const int64_t rank = std::max(matrix.rank(), columns.rank());
  a = with_rank(real_matrices(operation, both[0]), rank);
  b = with_rank(real_matrices(operation, both[1]), rank);
}

Shape batch_of(const Shape& matrices, const Shape& last) {
  return ops::replace_axes(matrices, std::ssize(matrices) - 2, 2, last);
}

Shape common_batch(const Shape& a, const Shape& b, const Shape& last) {
  return batch_of(ops::broadcast_shapes(batch_of(a, {1, 1}), batch_of(b, {1, 1})).value(), last);
}

Value solve_broadcast(const Value& a, const Value& b,
                      const std::function<Value(const Value&)>& solve) {
  const int64_t row_axis = b.rank() - 2;
  Value whole = broadcast_to(b, common_batch(a.shape(), b.shape(), {b.extent(-2), b.extent(-1)}));
  if (whole.size() == 0) return whole;
  Axes shared;
  for (int64_t axis = 0; axis < row_axis; ++axis) {
    if (a.extent(axis) != whole.extent(axis)) shared.push_back(axis);
  }
  Axes after_rows;
  for (int64_t axis = row_axis + 1 - std::ssize(shared); axis <= row_axis; ++axis) {
    after_rows.push_back(axis);
  }
  const Value moved = moveaxis(whole, shared, after_rows);
  const Value x = solve(reshape(moved, batch_of(a.shape(), {b.extent(-2), -1})));
  return moveaxis(reshape(x, moved.shape()), after_rows, shared);
}

Value times(const Value& a, const Value& b) {
  const Graph graph = ir::innermost_graph("matmul", Values{a, b});
  const ir::TagScope pin(graph, ir::nested_tags(graph, {.is_pinned = true}));
  return matmul(a, b);
}

Value symmetric_part(const Value& a) { return (a * 0.5) + (transposed(a) * 0.5); }

Value identity(const Value& like, int64_t rows, int64_t columns, bool is_batched) {
  const Value one = eye(like.graph(), rows, columns, 0, like.dtype());
  return is_batched ? broadcast_to(one, batch_of(like.shape(), one.shape())) : one;
}

Value rows_of(const Value& a, const Slice& range) {
  return ops::slice_along(a, a.rank() - 2, range);
}

Value columns_of(const Value& a, const Slice& range) {
  return ops::slice_along(a, a.rank() - 1, range);
}

Value scaled(const Value& tangent, const Value& slope) {
  return ops::scale(tangent, broadcast_to(slope, tangent.shape()));
}

Values batch_by_broadcasting(const CustomCall& call, const std::vector<bool>& is_batched) {
  Values operands = call.operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!is_batched[i]) operands[i] = expand_dims(operands[i], 0);
  }
  return call.op(operands, call.attributes);
}

Types like_last_operand(std::span<const TensorType> operands, const Attributes& /*attributes*/) {
  return {operands.back()};
}

CustomOp with_kernels(Routine routine, OpDefinition definition) {
  if (!definition.batch) definition.batch = batch_by_broadcasting;
  definition.cpu = [routine](const CpuCall& call) { run_on_cpu(routine, call); };
  definition.cuda = [routine](const CudaCall& call) { run_on_cuda(routine, call); };
  definition.may_run_on_host = true;
  definition.may_run_early = true;
  return CustomOp(std::move(definition));
}

}  // namespace adjoin::linalg
