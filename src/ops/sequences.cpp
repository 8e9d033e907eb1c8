// Running sums and products.
#include "ops/sequences.hpp"

#include "adjoin/arrays.hpp"
#include "base/dtype_info.hpp"
#include "base/integers.hpp"
#include "ops/batching.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

/// A longer sum is cut into blocks, which run in parallel and bound its rounding error.
constexpr int64_t kLongestWalk = 1024;
constexpr int64_t kBlockLength = 256;

std::vector<TensorType> infer_cumulative(const ir::OpDef& op, Types operands,
                                         const ir::Attributes& attributes) {
  const TensorType type = elementwise_type(op, operands, 1, Accepts::Numbers);
  require_axis(op, type, attributes.integer("axis"));
  if (is_half(type.dtype)) {
    fail<DTypeError>("{}: expected integers, f32 or f64, got {}", op.name, to_string(type));
  }
  return {type};
}

template <class Combine>
void evaluate_cumulative(const ir::OpDef& /*op*/, std::span<const Array> operands,
                         const ir::Attributes& attributes, std::span<Array> results) {
  const Shape& shape = operands[0].shape();
  const int64_t axis = attributes.integer("axis");
  const int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
  const bool is_single = results[0].dtype() == DType::F32;
  dispatch_wrapping(results[0].dtype(), [&]<class Wide>(Wide) {
    std::vector<Wide> totals = widen<Wide>(operands[0]);
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      if (i / inner % shape[axis] == 0) continue;
      totals[i] = Combine()(totals[i - inner], totals[i]);
      if (is_single) totals[i] = static_cast<Wide>(static_cast<float>(totals[i]));
    }
    narrow(totals, results[0]);
  });
}

/// `x`, moved `distance` places on along `axis`, behind copies of `fill`.
Value delayed(const Value& x, int64_t axis, int64_t distance, Scalar fill) {
  return slice_along(pad_along(x, axis, distance, 0, fill), axis, {.stop = x.extent(axis)});
}

std::vector<Value> sum_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  const Axes axes = {call.attributes.integer("axis")};
  return {flip(ir::apply(call.op, {flip(cotangents[0], axes)}, call.attributes), axes)};
}

/// Solves t[i] = t[i - 1] * x[i] + y[i - 1] * dx[i] by doubling, with no division by an element.
std::vector<Value> product_jvp(const ir::Call& call, Values results, Values tangents) {
  const int64_t axis = call.attributes.integer("axis");
  Value factors = call.operands[0];
  Value tangent = scale(tangents[0], delayed(results[0], axis, 1, 1));
  for (int64_t distance = 1; distance < factors.extent(axis); distance *= 2) {
    tangent = tangent + scale(delayed(tangent, axis, distance, 0), factors);
    factors = factors * delayed(factors, axis, distance, 1);
  }
  return {tangent};
}

Value running_sum(const Value& x, int64_t axis) {
  const int64_t length = x.extent(axis);
  if (length <= kLongestWalk) return ir::apply(kCumulativeSum, {x}, {{"axis", axis}});
  const int64_t count = divide_up(length, kBlockLength);
  const Value padded = pad_along(x, axis, 0, (count * kBlockLength) - length, 0);
  const Value blocks = reshape(padded, replace_axes(x.shape(), axis, 1, {count, kBlockLength}));
  const Value within = running_sum(blocks, axis + 1);
  const Value through = running_sum(slice_along(within, axis + 1, {.start = -1}), axis);
  const Value totals = within + delayed(through, axis, 1, 0);
  return slice_along(reshape(totals, padded.shape()), axis, {.stop = length});
}

/// In one walk, because a block's product could overflow where the running product does not.
/// A walk has one real total, so complex numbers are multiplied by doubling.
Value running_product(const Value& x, int64_t axis) {
  if (!is_complex(x.dtype())) return ir::apply(kCumulativeProduct, {x}, {{"axis", axis}});
  Value products = x;
  for (int64_t distance = 1; distance < x.extent(axis); distance *= 2) {
    products = products * delayed(products, axis, distance, 1);
  }
  return products;
}

Value cumulate(std::string_view operation, Value (*running)(const Value&, int64_t), int initial,
               const Value& x, int64_t axis, bool includes_initial) {
  axis = resolve_axis(operation, x, axis, x.rank());
  const DType dtype = total_dtype(x.dtype());
  const Value totals = astype(running(astype(x, working_dtype(dtype)), axis), dtype);
  return includes_initial ? pad_along(totals, axis, 1, 0, initial) : totals;
}

}  // namespace

constexpr ir::OpDef kCumulativeSum{.name = "cumulative_sum",
                                   .family = ir::Family::Opaque,
                                   .infer = infer_cumulative,
                                   .evaluate = evaluate_cumulative<std::plus<>>,
                                   .jvp = linear_jvp,
                                   .transpose = sum_transpose,
                                   .precision_class = ir::PrecisionClass::Reduction,
                                   .batch = batch_along_axis};

constexpr ir::OpDef kCumulativeProduct{.name = "cumulative_prod",
                                       .family = ir::Family::Opaque,
                                       .infer = infer_cumulative,
                                       .evaluate = evaluate_cumulative<std::multiplies<>>,
                                       .jvp = product_jvp,
                                       .precision_class = ir::PrecisionClass::Reduction,
                                       .batch = batch_along_axis};

OpList cumulative_primitives() { return {&kCumulativeSum, &kCumulativeProduct}; }

Value pad_along(const Value& x, int64_t axis, int64_t before, int64_t after, Scalar fill) {
  if (before == 0 && after == 0) return x;
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths[axis] = {before, after};
  return pad(x, widths, fill);
}

DType total_dtype(DType dtype) {
  if (is_inexact(dtype)) return dtype;
  return info_of(dtype).kind == DTypeKind::Unsigned ? DType::U64 : DType::I64;
}

}  // namespace adjoin::ops

namespace adjoin {

Value cumulative_sum(const Value& x, std::int64_t axis, bool includes_initial) {
  return ops::cumulate("cumulative_sum", ops::running_sum, 0, x, axis, includes_initial);
}

Value cumulative_prod(const Value& x, std::int64_t axis, bool includes_initial) {
  return ops::cumulate("cumulative_prod", ops::running_product, 1, x, axis, includes_initial);
}

}  // namespace adjoin
