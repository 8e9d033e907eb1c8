// Values made from nothing.

#include <numeric>

#include "base/dtype_info.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/wide.hpp"

namespace adjoin::ops {
namespace {

std::vector<TensorType> infer_iota(const ir::OpDef& op, std::span<const TensorType> operands,
                                   const ir::Attributes& attributes) {
  require_operands(op, operands, 0);
  const int64_t length = attributes.integer("length");
  const DType dtype = attributes.dtype("dtype");
  if (length < 0) fail<ShapeError>("arange: the count must not be negative, got {}", length);
  if (dtype == DType::Bool) fail<DTypeError>("arange: expected a dtype of numbers, got bool");
  return {{{length}, dtype}};
}

void evaluate_iota(const ir::OpDef& /*op*/, std::span<const Array> /*operands*/,
                   const ir::Attributes& /*attributes*/, std::span<Array> results) {
  std::vector<int64_t> elements(results[0].size());
  std::iota(elements.begin(), elements.end(), int64_t{0});
  narrow(elements, results[0]);
}

}  // namespace

constexpr ir::OpDef kIota{
    .name = "iota", .family = ir::Family::Source, .infer = infer_iota, .evaluate = evaluate_iota};

OpList creation_primitives() { return {&kIota}; }

}  // namespace adjoin::ops

namespace adjoin {

Value full(const Graph& graph, const Shape& shape, Scalar value, DType dtype) {
  return broadcast_to(Graph(graph).constant(Array::full({}, value, dtype)), shape);
}

Value full_like(const Value& x, Scalar value) {
  return full(x.graph(), x.shape(), value, x.dtype());
}

Value zeros_like(const Value& x) { return full_like(x, 0); }

Value ones_like(const Value& x) { return full_like(x, 1); }

Value arange(const Graph& graph, std::int64_t count, DType dtype) {
  if (is_complex(dtype)) return astype(arange(graph, count, part_dtype(dtype)), dtype);
  return ir::apply_source(graph, ops::kIota, {{"length", count}, {"dtype", dtype}});
}

}  // namespace adjoin
