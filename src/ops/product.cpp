// Matrix products.

#include "ops/batching.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

/// All but the last `count` extents.
Shape leading(const Shape& shape, int64_t count) { return {shape.begin(), shape.end() - count}; }

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

std::vector<TensorType> infer_dot(const ir::OpDef& op, Types operands,
                                  const ir::Attributes& /*attributes*/) {
  require_operands(op, operands, 2);
  require_same_dtype(op, operands[0], operands[1]);
  TensorType result = elementwise_type(op, operands.first(1), 1, Accepts::Numbers);
  const Shape& a = operands[0].shape;
  const Shape& b = operands[1].shape;
  if (a.size() < 2 || b.size() < 2 || b != with_matrix(leading(a, 2), a.back(), b.back())) {
    fail<ShapeError>("dot: expected [batch..., m, k] and [batch..., k, n], got {} and {}",
                     to_string(operands[0]), to_string(operands[1]));
  }
  result.shape.back() = b.back();
  return {result};
}

void evaluate_dot(const ir::OpDef& /*op*/, std::span<const Array> operands,
                  const ir::Attributes& /*attributes*/, std::span<Array> results) {
  const Shape& shape = results[0].shape();
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t depth = operands[0].shape().back();
  dispatch_wrapping(results[0].dtype(), [&]<class Wide>(Wide) {
    const std::vector<Wide> a = widen<Wide>(operands[0]);
    const std::vector<Wide> b = widen<Wide>(operands[1]);
    std::vector<Wide> totals(results[0].size());
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      const int64_t row = i / columns;  // Counted through all batches.
      const int64_t column_start = (row / rows * depth * columns) + (i % columns);
      for (int64_t k = 0; k < depth; ++k) {
        totals[i] += a[(row * depth) + k] * b[column_start + (k * columns)];
      }
    }
    narrow(totals, results[0]);
  });
}

Value dot(const Value& a, const Value& b) { return ir::apply(kDot, {a, b}); }

std::vector<Value> dot_jvp(const ir::Call& call, Values /*results*/, Values tangents) {
  return {add_tangents(tangents[0] ? dot(tangents[0], call.operands[1]) : Value(),
                       tangents[1] ? dot(call.operands[0], tangents[1]) : Value())};
}

std::vector<Value> dot_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  if (call.operands[0]) return {{}, dot(matrix_transpose(call.operands[0]), cotangents[0])};
  ensure(static_cast<bool>(call.operands[1]), "a linear product has a known factor");
  return {dot(cotangents[0], matrix_transpose(call.operands[1])), {}};
}

/// Each of a batch of `a` times the same `b`, as one product with more rows.
Value product_with_shared(const Value& a, const Value& b) {
  const int64_t axis = b.rank() - 2;
  const Value rows = with_axis_moved(a, 0, axis);
  Shape shape = rows.shape();
  shape.back() = b.extent(-1);
  return with_axis_moved(reshape(dot(with_axes_merged(rows, axis), b), shape), axis, 0);
}

ir::Batched dot_batch(const ir::Call& call, const std::vector<bool>& is_batched, int64_t /*size*/) {
  const Value& a = call.operands[0];
  const Value& b = call.operands[1];
  if (is_batched[0]) return all_batched({is_batched[1] ? dot(a, b) : product_with_shared(a, b)});
  return all_batched(
      {matrix_transpose(product_with_shared(matrix_transpose(b), matrix_transpose(a)))});
}

/// The product of two stacks of matrices, whose leading axes broadcast to `batch`.
Value stacked_product(const Value& a, const Value& b, const Shape& batch) {
  const int64_t rows = a.extent(-2);
  const int64_t depth = a.extent(-1);
  const int64_t columns = b.extent(-1);
  if (element_count(leading(b.shape(), 2)) == 1) {
    // One right matrix serves every row, so this is a single large product.
    const Value all_rows = reshape(a, {element_count(leading(a.shape(), 1)), depth});
    return reshape(dot(all_rows, reshape(b, {depth, columns})), with_matrix(batch, rows, columns));
  }
  return dot(broadcast_to(a, with_matrix(batch, rows, depth)),
             broadcast_to(b, with_matrix(batch, depth, columns)));
}

}  // namespace

constexpr ir::OpDef kDot{.name = "dot",
                         .family = ir::Family::Opaque,
                         .infer = infer_dot,
                         .evaluate = evaluate_dot,
                         .jvp = dot_jvp,
                         .transpose = dot_transpose,
                         .precision_class = ir::PrecisionClass::Product,
                         .batch = dot_batch};

OpList product_primitives() { return {&kDot}; }

}  // namespace adjoin::ops

namespace adjoin {

Value matmul(const Value& a, const Value& b) {
  const auto require = [&](bool holds, std::string_view expectation) {
    if (holds) return;
    ops::reject<ShapeError>(a, "matmul: {}, got {} and {}", expectation, to_string(a.type()),
                            to_string(b.type()));
  };
  require(a.rank() > 0 && b.rank() > 0, "operands must have at least one axis");
  require(a.extent(-1) == b.extent(b.rank() == 1 ? -1 : -2), "inner extents must agree");

  const Value left = a.rank() == 1 ? expand_dims(a, 0) : a;
  const Value right = b.rank() == 1 ? expand_dims(b, 1) : b;
  const std::optional<Shape> batch =
      ops::broadcast_shapes(ops::leading(left.shape(), 2), ops::leading(right.shape(), 2));
  require(batch.has_value(), "leading axes must broadcast together");

  // A product of bools says whether any pair is true.
  const DType dtype = ops::common_dtype(a, b);
  const DType computed = dtype == DType::Bool ? DType::I64 : dtype;
  const Value product =
      ops::stacked_product(astype(left, computed), astype(right, computed), *batch);

  Axes added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return astype(squeeze(product, added), dtype).with_weakness(ops::meet_weakly(a, b));
}

}  // namespace adjoin
