// ONNX's layers: products, activations and norms.
#include <array>

#include "adjoin/nn.hpp"
#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

/// `operand`, after a check that broadcasting it against `x` leaves the shape of `x`.
Value fitted_to(const Value& x, const Value& operand) {
  broadcast_to(operand, x.shape());
  return operand;
}

Value scaled(const Value& x, float factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : astype(astype(x, DType::F64) * factor, x.dtype());
}

Results matrix_product(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  return matmul(values[0], values[1]);
}

/// Since opset 29 the left operand may have any rank, and a vector ignores `transA`.
Results general_product(const Call& call) {
  Value a = call.input(0);
  Value b = call.input(1);
  if (b.rank() != 2) fail<ShapeError>("expected B to be a matrix, got {}", to_string(b.type()));
  if (call.flag("transA", false) && a.rank() > 1) a = matrix_transpose(a);
  if (call.flag("transB", false)) b = matrix_transpose(b);
  const Value product = scaled(matmul(a, b), call.real("alpha", 1));
  const Value addend = call.input(2);
  // As in BLAS, a `beta` of 0 leaves the addend unread, even if it is not finite.
  const float beta = call.real("beta", 1);
  if (!addend || beta == 0) return product;
  return product + scaled(fitted_to(product, addend), beta);
}

template <Value (*Function)(const Value&)>
Results activation(const Call& call) {
  return Function(call.input(0));
}

Results rectify(const Call& call) {
  const Value x = call.input(0);
  return is_float(x.dtype()) ? nn::relu(x) : maximum(x, 0);
}

Results leaky_relu(const Call& call) {
  const Value x = call.input(0);
  return where(x < 0, x * call.real("alpha", 0.01F), x);
}

Results parametric_relu(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  const Value& x = values[0];
  return where(x < 0, x * fitted_to(x, values[1]), x);
}

Results exponential_linear(const Call& call) {
  const Value x = call.input(0);
  return where(x < 0, scaled(expm1(x), call.real("alpha", 1)), x);
}

Value ramp(const Value& x, double slope, double offset) {
  return minimum(maximum((x * slope) + offset, 0), 1);
}

Results hard_sigmoid(const Call& call) {
  return ramp(call.input(0), call.real("alpha", 0.2F), call.real("beta", 0.5F));
}

Results hard_swish(const Call& call) { return call.input(0) * ramp(call.input(0), 1.0 / 6, 0.5); }

Results gelu(const Call& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") {
    fail<FormatError>("expected 'approximate' to be none or tanh, got '{}'", form);
  }
  return nn::gelu(call.input(0), form == "tanh");
}

using Normalizer = Value (*)(const Value& x, int64_t axis);

/// Until opset 13, one distribution spans all the axes from `axis` on.
template <Normalizer Function>
Results over_trailing_axes(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = resolve_axis(call.integer("axis", 1), x.rank());
  return reshape(Function(flatten_from(x, axis), axis), x.shape());
}

template <Normalizer Function>
Results over_one_axis(const Call& call) {
  return Function(call.input(0), call.integer("axis", -1));
}

/// Whether a norm over the axes from `axis` on can take `weight` as its own operand.
bool spans_last_axis(const Value& weight, const Value& x, int64_t axis) {
  return axis == x.rank() - 1 && weight.type() == TensorType{{x.extent(axis)}, x.dtype()};
}

Results layer_normalization(const Call& call) {
  const Value x = call.input(0);
  const Value scale = call.input(1);
  const Value bias = call.input(2);
  const int64_t axis = resolve_axis(call.integer("axis", -1), x.rank());
  const float epsilon = call.real("epsilon", 1e-5F);

  Value y;
  if (spans_last_axis(scale, x, axis) && (!bias || spans_last_axis(bias, x, axis))) {
    y = nn::layer_norm(x, scale, bias, epsilon);
  } else {
    y = reshape(nn::layer_norm(flatten_from(x, axis), {}, {}, epsilon), x.shape());
    y = y * fitted_to(x, scale);
    if (bias) y = y + fitted_to(x, bias);
  }
  if (call.output_count() == 1) return y;

  ReduceOptions rows{.axes = Axes(), .keepdims = true};
  for (int64_t reduced = axis; reduced < x.rank(); ++reduced) rows.axes->push_back(reduced);
  const Value wide = widen_half(x);
  const Value centre = mean(wide, rows);
  const Value inverse_deviation = rsqrt(mean(square(wide - centre), rows) + epsilon);
  const DType stash = dtype_from_code(call.integer("stash_type", 1));
  return std::vector{y, astype(centre, stash), astype(inverse_deviation, stash)};
}

/// The result has the scale's dtype.
Results rms_normalization(const Call& call) {
  const Value x = call.input(0);
  const Value scale = call.input(1);
  const int64_t axis = resolve_axis(call.integer("axis", -1), x.rank());
  const float epsilon = call.real("epsilon", 1e-5F);
  if (spans_last_axis(scale, x, axis)) return nn::rms_norm(x, scale, epsilon);
  const Value normalized = reshape(nn::rms_norm(flatten_from(x, axis), {}, epsilon), x.shape());
  return astype(normalized, scale.dtype()) * fitted_to(x, scale);
}

/// Outside training, dropout keeps every element. Its mask was of the input's dtype at first.
template <bool HasBooleanMask>
Results dropout(const Call& call) {
  if (call.input(2) && evaluate_now(call.input(2)).item<bool>()) {
    throw UnsupportedError("training mode");
  }
  const Value x = call.input(0);
  return std::vector{x,
                     full(call.graph(), x.shape(), true, HasBooleanMask ? DType::Bool : x.dtype())};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"MatMul", 1, matrix_product, {2, 2}},
    {"Gemm", 7, general_product, {2, 3, "alpha beta transA transB"}},

    {"Relu", 6, rectify},
    {"LeakyRelu", 6, leaky_relu, {1, 1, "alpha"}},
    {"PRelu", 7, parametric_relu, {2, 2}},
    {"Elu", 6, exponential_linear, {1, 1, "alpha"}},
    {"Sigmoid", 6, activation<nn::sigmoid>},
    {"HardSigmoid", 6, hard_sigmoid, {1, 1, "alpha beta"}},
    {"HardSwish", 14, hard_swish},
    {"Softplus", 1, activation<nn::softplus>},
    {"Gelu", 20, gelu, {1, 1, "approximate"}},

    {"Softmax", 1, over_trailing_axes<nn::softmax>, {1, 1, "axis"}},
    {"Softmax", 13, over_one_axis<nn::softmax>, {1, 1, "axis"}},
    {"LogSoftmax", 1, over_trailing_axes<nn::log_softmax>, {1, 1, "axis"}},
    {"LogSoftmax", 13, over_one_axis<nn::log_softmax>, {1, 1, "axis"}},
    {"LayerNormalization", 17, layer_normalization, {2, 3, "axis epsilon stash_type", 3}},
    {"RMSNormalization", 23, rms_normalization, {2, 2, "axis epsilon stash_type"}},

    {"Dropout", 7, dropout<false>, {1, 1, "ratio", 2}},
    {"Dropout", 10, dropout<true>, {1, 1, "ratio", 2}},
    {"Dropout", 12, dropout<true>, {1, 3, "seed", 2}},
});

}  // namespace

std::span<const Operator> network_operators() { return kOperators; }

}  // namespace adjoin::onnx
