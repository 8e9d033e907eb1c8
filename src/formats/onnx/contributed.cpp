// Operators that ONNX Runtime adds to the standard, and that its quantiser and its optimiser put in
// files. Each is a few standard operators. Their domain has one version, so rows start at opset 0.
#include <array>
#include <climits>

#include "adjoin/arrays.hpp"
#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/packing.hpp"

namespace adjoin::onnx {
namespace {

using Values = std::vector<Value>;

Value plus_bias(const Value& x, const Value& bias) { return bias ? x + bias : x; }

// Quantised operands come as three inputs: levels, a scale, and a zero point that is optional.

Value reals_at(const Call& call, std::size_t first) {
  return call.as("DequantizeLinear",
                 {call.input(first), call.input(first + 1), call.input(first + 2)})[0];
}

/// `y` by the scale and the zero point from input `first` on, in the dtype of input `like`.
Value levels_by(const Call& call, const Value& y, std::size_t first, std::size_t like = 0) {
  const Value zero_point = call.input(first + 1)
                               ? call.input(first + 1)
                               : full(call.graph(), {}, 0, call.input(like).dtype());
  return call.as("QuantizeLinear", {y, call.input(first), zero_point})[0];
}

template <Value (*Function)(const Operand&, const Operand&)>
Results quantized_binary(const Call& call) {
  return levels_by(call, Function(reals_at(call, 0), reals_at(call, 3)), 6);
}

/// For "com.microsoft.QLinear" and the name of a standard operator with one input.
Results quantized_unary(const Call& call) {
  const std::string_view type =
      call.type().substr(std::string_view("com.microsoft.QLinear").size());
  const bool is_channels_last = call.flag("channels_last", false);
  const Value x = reals_at(call, 0);
  const Value y = call.as(type, {is_channels_last ? moveaxis(x, {-1}, {1}) : x})[0];
  return levels_by(call, is_channels_last ? moveaxis(y, {1}, {-1}) : y, 3);
}

/// The attribute `opset` says which of the meanings of Softmax's axis holds.
Results quantized_softmax(const Call& call) {
  const Value x = reals_at(call, 0);
  const int64_t axis = resolve_axis(call.integer("axis", -1), x.rank());
  const Value y = nn::softmax(call.integer("opset") < 13 ? flatten_from(x, axis) : x, axis);
  return levels_by(call, reshape(y, x.shape()), 3);
}

Results quantized_concat(const Call& call) {
  Values parts;
  for (std::size_t first = 2; call.input(first); first += 3) parts.push_back(reals_at(call, first));
  return levels_by(call, concat(parts, call.integer("axis")), 0, 2);
}

Results quantized_where(const Call& call) {
  return levels_by(call, where(call.input(0), reals_at(call, 1), reals_at(call, 4)), 7, 1);
}

/// Without a scale for the result, it is left in reals.
Results quantized_gemm(const Call& call) {
  const auto matrix = [&](std::size_t input, std::string_view flag) {
    return call.flag(flag, false) ? matrix_transpose(call.input(input)) : call.input(input);
  };
  const Value sums = call.as(
      "MatMulInteger", {matrix(0, "transA"), matrix(3, "transB"), call.input(2), call.input(5)})[0];
  const Value y =
      plus_bias(sums, call.input(6)) * (call.input(1) * call.input(4) * call.real("alpha", 1));
  return call.input(7) ? levels_by(call, y, 7) : y;
}

/// `operands` are two matrices, their scales, their zero points and a bias.
Value scaled_integer_product(const Call& call, const Values& operands) {
  const Value sums =
      call.as("MatMulInteger", {operands[0], operands[1], operands[4], operands[5]})[0];
  const Value y = sums * (widen_half(operands[2]) * widen_half(operands[3]));
  return astype(plus_bias(y, operands[6]), operands[3].dtype());
}

Results integer_product_to_float(const Call& call) {
  return scaled_integer_product(call, {call.input(0), call.input(1), call.input(2), call.input(3),
                                       call.input(4), call.input(5), call.input(6)});
}

Results dynamic_product(const Call& call) {
  const Values a = call.as("DynamicQuantizeLinear", {call.input(0)});
  return scaled_integer_product(
      call, {a[0], call.input(1), a[1], call.input(2), a[2], call.input(3), call.input(4)});
}

/// Each column of the weights is stored as blocks of packed levels, with a scale for each block.
/// `accuracy_level` only allows a coarser product.
Results packed_product(const Call& call) {
  if (call.input(4)) throw UnsupportedError("the input 'g_idx'");
  if (call.flag("weight_prepacked", false)) throw UnsupportedError("prepacked weights");
  const int64_t depth = bounded("K", call.integer("K"));
  const int64_t columns = bounded("N", call.integer("N"));
  const int64_t block = bounded("block_size", call.integer("block_size"));
  const int64_t bits = bounded("bits", call.integer("bits", 4), 2, CHAR_BIT);
  const Shape blocks = {columns, divide_up(depth, block), 1};
  const Value levels =
      unpack_fields(reshape(call.input(1), {blocks[0], blocks[1], -1}), bits, block);

  const Value scales = widen_half(reshape(call.input(2), blocks));
  Value zero_points = call.input(3) ? call.input(3) : full_like(scales, 1 << (bits - 1));
  if (!is_float(zero_points.dtype()))
    zero_points = unpack_fields(reshape(zero_points, {columns, -1}), bits, blocks[1]);
  const Value steps = astype(levels, scales.dtype()) - reshape(zero_points, blocks);
  const Value weights = window_along(flatten_from(steps * scales, 1), 1, 0, depth);
  const Value x = call.input(0);
  return plus_bias(matmul(x, matrix_transpose(astype(weights, x.dtype()))), call.input(5));
}

// Fused operators on floats

template <bool IsApproximate>
Results biased_gelu(const Call& call) {
  const Value x = call.input(0);
  return astype(nn::gelu(plus_bias(widen_half(x), call.input(1)), IsApproximate), x.dtype());
}

Results quick_gelu(const Call& call) {
  const Value x = widen_half(call.input(0));
  return astype(x * nn::sigmoid(x * call.real("alpha", 1.702F)), call.input(0).dtype());
}

Results fused_product(const Call& call) {
  const auto operand = [&](std::size_t input, std::string_view batch, std::string_view matrix) {
    Value x = call.input(input);
    if (call.flag(batch, false)) x = moveaxis(x, {0}, {-2});
    return call.flag(matrix, false) && x.rank() > 1 ? matrix_transpose(x) : x;
  };
  return matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) *
         call.real("alpha", 1);
}

Results simplified_normalization(const Call& call) {
  if (call.wants(1)) throw UnsupportedError("statistics as outputs");
  return call.as("RMSNormalization", call.inputs_from(0));
}

/// A norm of the sum of two inputs and a bias. The last output is that sum.
template <bool IsCentred>
Results skip_normalization(const Call& call) {
  if (call.wants(1) || call.wants(2)) throw UnsupportedError("statistics as outputs");
  const Value total = plus_bias(call.input(0) + call.input(1), call.input(IsCentred ? 4 : 3));
  const float epsilon = call.real("epsilon", 1e-12F);
  const Value y = IsCentred ? nn::layer_norm(total, call.input(2), call.input(3), epsilon)
                            : nn::rms_norm(total, call.input(2), epsilon);
  return Values{y, {}, {}, total};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.QLinearAdd", 0, quantized_binary<add>, {2, 8}},
    {"com.microsoft.QLinearMul", 0, quantized_binary<multiply>, {2, 8}},
    {"com.microsoft.QLinearSigmoid", 0, quantized_unary, {2, 5}},
    {"com.microsoft.QLinearLeakyRelu", 0, quantized_unary, {2, 5, "alpha"}},
    {"com.microsoft.QLinearGlobalAveragePool", 0, quantized_unary, {5, 5, "channels_last"}},
    {"com.microsoft.QLinearAveragePool",
     0,
     quantized_unary,
     {2, 5, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"}},
    {"com.microsoft.QLinearSoftmax", 0, quantized_softmax, {2, 5, "axis opset"}},
    {"com.microsoft.QLinearConcat", 0, quantized_concat, {5, kAnyNumber, "axis"}},
    {"com.microsoft.QLinearWhere", 0, quantized_where, {9, 9}},
    {"com.microsoft.QGemm", 0, quantized_gemm, {6, 9, "alpha transA transB"}},
    {"com.microsoft.MatMulIntegerToFloat", 0, integer_product_to_float, {4, 7}},
    {"com.microsoft.DynamicQuantizeMatMul", 0, dynamic_product, {3, 5}},
    {"com.microsoft.MatMulNBits",
     0,
     packed_product,
     {3, 6, "K N accuracy_level bits block_size weight_prepacked"}},

    {"com.microsoft.Gelu", 0, biased_gelu<false>},
    {"com.microsoft.BiasGelu", 0, biased_gelu<false>, {2, 2}},
    {"com.microsoft.FastGelu", 0, biased_gelu<true>, {1, 2}},
    {"com.microsoft.QuickGelu", 0, quick_gelu, {1, 1, "alpha"}},
    {"com.microsoft.FusedMatMul",
     0,
     fused_product,
     {2, 2, "alpha transA transB transBatchA transBatchB"}},
    {"SimplifiedLayerNormalization",
     1,
     simplified_normalization,
     {2, 2, "axis epsilon stash_type", 2}},
    {"com.microsoft.SkipLayerNormalization", 0, skip_normalization<true>, {3, 5, "epsilon", 4}},
    {"com.microsoft.SkipSimplifiedLayerNormalization",
     0,
     skip_normalization<false>,
     {3, 4, "epsilon", 4}},
});

}  // namespace

std::span<const Operator> contributed_operators() { return kOperators; }

}  // namespace adjoin::onnx
