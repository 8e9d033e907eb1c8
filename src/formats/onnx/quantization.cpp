// ONNX's operators on integers that stand for reals: real = (integer - zero point) * scale.
#include <array>

#include "adjoin/arrays.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/convolution.hpp"
#include "formats/onnx/narrow.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

/// A scale or a zero point for all of `x`, for each slice along `axis`, or for each block.
Value spread(const Value& factor, const Value& x, int64_t axis, int64_t block = 0) {
  if (factor.size() == 1) return reshape(factor, {});
  if (block == 0) {
    Value shaped = factor.rank() == 1 ? along_axis(factor, axis, x.rank()) : factor;
    return broadcast_to(shaped, x.shape());
  }
  const Value blocks =
      floor_divide(arange(x.graph(), x.extent(axis)), bounded("block_size", block));
  Shape shape = x.shape();
  shape[resolve_axis(axis, x.rank())] = divide_up(x.extent(axis), block);
  require_shape(factor, shape);
  return take(factor, blocks, axis, IndexMode::Clamp);
}

Value spread_input(const Call& call, std::size_t input) {
  return spread(call.input(input), call.input(0), call.integer("axis", 1),
                call.integer("block_size", 0));
}

/// An attribute that names an element type, where 0 names none.
DType dtype_or(const Call& call, std::string_view name, DType fallback) {
  return call.integer(name, 0) == 0 ? fallback : dtype_from_code(call.integer(name));
}

/// The conversion saturates.
Value to_levels(const Value& steps, const Value& zero_point) {
  return astype(round(widen_half(steps)) + zero_point, zero_point.dtype());
}

Results quantize(const Call& call) {
  const Value scale = spread_input(call, 1);
  const DType precision =
      dtype_or(call, "precision", is_float(scale.dtype()) ? scale.dtype() : DType::F64);
  const Value steps = astype(call.input(0), precision) / astype(scale, precision);
  const NarrowType* const type =
      call.input(2) ? call.narrow_type(2) : find_narrow_type(call.integer("output_dtype", 0));
  const Value zero_point =
      call.input(2)
          ? spread_input(call, 2)
          : full(call.graph(), {}, 0,
                 type != nullptr ? type->holder : dtype_or(call, "output_dtype", DType::U8));
  if (type == nullptr) return to_levels(steps, zero_point);
  if (is_integer(type->holder)) return {narrow(to_levels(steps, zero_point), *type, {}), type};
  return {narrow(widen_half(steps) + zero_point, *type, {call.flag("saturate", true)}), type};
}

Results dequantize(const Call& call) {
  const Value scale = spread_input(call, 1);
  const DType exact = is_float(call.input(0).dtype()) ? DType::F32 : DType::I32;
  Value steps = astype(call.input(0), exact);
  if (call.input(2)) steps = steps - astype(spread_input(call, 2), exact);
  return astype(steps * widen_half(scale), dtype_or(call, "output_dtype", scale.dtype()));
}

Results quantize_dynamically(const Call& call) {
  constexpr int kSteps = 255;
  const Value x = call.input(0);
  const Value low = minimum(min(x), 0);
  const Value high = maximum(max(x), 0);
  const Value scale = where(equal(high, low), 1, (high - low) / kSteps);
  const Value zero_point = astype(round(-low / scale), DType::U8);
  return std::vector{to_levels(x / scale, zero_point), scale, zero_point};
}

/// An input less its optional zero point, which may vary along `axis`.
Value centred(const Call& call, std::size_t input, std::size_t zero_point, int64_t axis) {
  Value x = astype(call.input(input), DType::I32);
  if (!call.input(zero_point)) return x;
  return x - astype(spread(call.input(zero_point), x, axis), DType::I32);
}

Results integer_product(const Call& call) {
  return matmul(centred(call, 0, 2, -2), centred(call, 1, 3, -1));
}

Results integer_convolution(const Call& call) {
  return convolve(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0), {});
}

/// The result of a QLinear operator from its sums. The operands' scales may vary along these axes.
Value requantize(const Call& call, const Value& sums, int64_t first_axis, int64_t second_axis) {
  const auto scale = [&](std::size_t input, int64_t axis) {
    return spread(widen_half(call.input(input)), sums, axis);
  };
  return to_levels(sums * (scale(1, first_axis) * scale(4, second_axis) / scale(6, first_axis)),
                   spread(call.input(7), sums, first_axis));
}

Results quantized_product(const Call& call) {
  return requantize(call, matmul(centred(call, 0, 2, -2), centred(call, 3, 5, -1)), -2, -1);
}

Results quantized_convolution(const Call& call) {
  return requantize(
      call, convolve(call, centred(call, 0, 2, 1), centred(call, 3, 5, 0), call.input(8)), 1, 1);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"QuantizeLinear", 10, quantize, {2, 3, "axis block_size output_dtype precision saturate"}},
    {"DequantizeLinear", 10, dequantize, {2, 3, "axis block_size output_dtype"}},
    {"com.microsoft.QuantizeLinear", 0, quantize, {2, 3, "axis"}},
    {"com.microsoft.DequantizeLinear", 0, dequantize, {2, 3, "axis"}},
    {"DynamicQuantizeLinear", 11, quantize_dynamically, {1, 1, "", 3}},
    {"MatMulInteger", 10, integer_product, {2, 4}},
    {"ConvInteger", 10, integer_convolution, {2, 4, kConvAttributes}},
    {"QLinearMatMul", 10, quantized_product, {8, 8}},
    {"QLinearConv", 10, quantized_convolution, {8, 9, kConvAttributes}},
});

}  // namespace

std::span<const Operator> quantization_operators() { return kOperators; }

}  // namespace adjoin::onnx
