// ONNX's layers: products, activations and norms.
#include <array>

#include "adjoin/arrays.hpp"
#include "adjoin/linalg.hpp"
#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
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

Results contraction(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  // The order of the contractions takes cubic time to find.
  constexpr std::size_t kMostOperands = 64;
  if (values.size() > kMostOperands) fail<UnsupportedError>("over {} operands", kMostOperands);
  std::string equation = call.text("equation", "");
  std::erase(equation, ' ');
  return astype(einsum(equation, {values.begin(), values.end()}), values[0].dtype());
}

Results determinant(const Call& call) {
  return astype(linalg::det(widen_half(call.input(0))), call.input(0).dtype());
}

/// Rows are sorted by group, so that each group's weights are read once.
Results grouped_product(const Call& call) {
  const Value x = call.input(0);
  const Value weights =
      call.flag("transB", false) ? matrix_transpose(call.input(1)) : call.input(1);
  const Value selections = call.input(2);
  require_rank(x, 2, 2);
  require_rank(weights, 3, 3);
  require_shape(selections, {x.extent(0), selections.extent(1)});
  const Shape shape = {x.extent(0), selections.extent(1), weights.extent(2)};
  if (selections.size() == 0) return full(call.graph(), shape, 0, x.dtype());

  const Value groups = reshape(selections, {-1});
  const Value order = argsort(groups);
  const Value sizes =
      scatter_add(full(call.graph(), {weights.extent(0)}, 0, DType::I64), {groups}, 1);
  const Value sorted = nn::grouped_matmul(take(x, floor_divide(order, shape[1])), weights, sizes);
  const Value y = reshape(take(sorted, argsort(order)), shape);
  return call.input(3) ? y + take(call.input(3), selections) : y;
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

/// A formula of several steps, which 16-bit floats go through in f32.
template <Value (*Formula)(const Call&, const Value&)>
Results widened(const Call& call) {
  return astype(Formula(call, widen_half(call.input(0))), call.input(0).dtype());
}

Value gelu(const Call& call, const Value& x) {
  return nn::gelu(x, call.choice("approximate", {"none", "tanh"}) == "tanh");
}

Value swish(const Call& call, const Value& x) {
  return x * nn::sigmoid(scaled(x, call.real("alpha", 1)));
}

template <Value (*Gate)(const Call&, const Value&)>
Value gated(const Call& call, const Value& x) {
  require_shape(call.input(1), x.shape());
  return Gate(call, x) * widen_half(call.input(1));
}

Value selu(const Call& call, const Value& x) {
  return call.real("gamma", 1.05070102F) *
         where(x > 0, x, call.real("alpha", 1.67326319F) * expm1(x));
}

Value celu(const Call& call, const Value& x) {
  const float alpha = call.real("alpha", 1);
  return where(x > 0, x, alpha * expm1(x / alpha));
}

Value softsign(const Call& /*call*/, const Value& x) { return x / (1 + abs(x)); }

Value mish(const Call& /*call*/, const Value& x) { return x * tanh(nn::softplus(x)); }

Value thresholded_relu(const Call& call, const Value& x) {
  return where(x > call.real("alpha", 1), x, 0);
}

Value shrink(const Call& call, const Value& x) {
  const float bound = call.real("lambd", 0.5F);
  const float bias = call.real("bias", 0);
  return where(x < -bound, x + bias, where(x > bound, x - bias, 0));
}

/// In f16, ONNX's tests need the rounding of each step of its definition.
Value softmax(const Value& x, int64_t axis) {
  if (x.dtype() != DType::F16 || x.size() == 0) return nn::softmax(x, axis);
  return normalize_exponentials(x - stop_gradient(max(x, {Axes{axis}, true})), axis);
}

Value hardmax(const Value& x, int64_t axis) {
  if (x.size() == 0) return x;
  const Value first = argmax(x, {Axes{axis}, true});
  return astype(equal(first, positions(x.graph(), x.extent(axis), axis, x.rank())), x.dtype());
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

  const ReduceOptions rows{axes_between(axis, x.rank()), true};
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

Results batch_normalization(const Call& call) {
  const Value x = widen_half(call.input(0));
  const bool is_training = call.flag("training_mode", false);
  if (!is_training && call.output_count() > 1)
    throw UnsupportedError("training outputs without 'training_mode'");
  // In opset 7, `spatial` = 0 gives each position of a sample its own statistics.
  const auto per_channel = [&](int input) {
    const Value values = astype(call.input(input), x.dtype());
    return fitted_to(
        x, x.rank() > 1 && call.flag("spatial", true) ? along_axis(values, 1, x.rank()) : values);
  };
  Value centre = per_channel(3);
  Value variance = per_channel(4);
  std::vector<Value> results(1);
  if (is_training) {
    ReduceOptions others{axes_between(2, x.rank()), true};
    others.axes->push_back(0);
    centre = mean(x, others);
    variance = var(x, others);
    const double momentum = call.real("momentum", 0.9F);
    for (const auto& [old, current] :
         {std::pair(call.input(3), centre), std::pair(call.input(4), variance)}) {
      results.push_back(
          astype((old * momentum) + (reshape(current, old.shape()) * (1 - momentum)), old.dtype()));
    }
  }
  const Value factor = per_channel(1) * rsqrt(variance + call.real("epsilon", 1e-5F));
  results[0] = astype(((x - centre) * factor) + per_channel(2), call.input(0).dtype());
  return results;
}

Results instance_normalization(const Call& call) {
  const Value x = call.input(0);
  return nn::group_norm(x, x.extent(1), call.input(1), call.input(2), call.real("epsilon", 1e-5F));
}

/// Before opset 21, the scale and the bias have an element for each group.
Results group_normalization(const Call& call) {
  const Value x = call.input(0);
  const int64_t groups = bounded("num_groups", call.integer("num_groups"));
  const int64_t copies = call.opset() < 21 ? x.extent(1) / groups : 1;
  return nn::group_norm(x, groups, repeat(call.input(1), copies, 0),
                        repeat(call.input(2), copies, 0), call.real("epsilon", 1e-5F));
}

Value lp_normalization(const Call& call, const Value& x) {
  const ReduceOptions rows{Axes{call.integer("axis", -1)}, true};
  const int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) fail<FormatError>("expected 'p' to be 1 or 2, got {}", order);
  const Value norm = order == 1 ? sum(abs(x), rows) : sqrt(sum(square(x), rows));
  return where(equal(norm, 0), 0, x / norm);
}

Value mean_variance_normalization(const Call& call, const Value& x) {
  ReduceOptions sets{call.integers("axes", {0, 2, 3}), true};
  if (sets.axes->empty()) sets.axes.reset();
  return (x - mean(x, sets)) / (stddev(x, sets) + call.real("epsilon", 1e-9F));
}

/// Outside training, dropout keeps every element. Its mask was of the input's dtype at first.
template <bool HasBooleanMask>
Results dropout(const Call& call) {
  if (call.input(2) && call.known_scalar<bool>(call.input(2)) &&
      (!call.input(1) || call.known_scalar<double>(call.input(1)) != 0)) {
    throw UnsupportedError("training mode");
  }
  const Value x = call.input(0);
  return std::vector{x,
                     full(call.graph(), x.shape(), true, HasBooleanMask ? DType::Bool : x.dtype())};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"MatMul", 1, matrix_product, {2, 2}},
    {"Gemm", 7, general_product, {2, 3, "alpha beta transA transB"}},
    {"Einsum", 12, contraction, {1, kAnyNumber, "equation"}},
    {"GroupedMatMul", 29, grouped_product, {3, 4, "transB"}},
    {"Det", 11, determinant},

    {"Relu", 6, rectify},
    {"LeakyRelu", 6, leaky_relu, {1, 1, "alpha"}},
    {"PRelu", 7, parametric_relu, {2, 2}},
    {"Elu", 6, exponential_linear, {1, 1, "alpha"}},
    {"Sigmoid", 6, activation<nn::sigmoid>},
    {"HardSigmoid", 6, hard_sigmoid, {1, 1, "alpha beta"}},
    {"HardSwish", 14, hard_swish},
    {"Softplus", 1, activation<nn::softplus>},
    {"Gelu", 20, widened<gelu>, {1, 1, "approximate"}},
    {"GeGLU", 29, widened<gated<gelu>>, {2, 2, "approximate"}},
    {"Swish", 24, widened<swish>, {1, 1, "alpha"}},
    {"SwiGLU", 28, widened<gated<swish>>, {2, 2, "alpha"}},
    {"Selu", 6, widened<selu>, {1, 1, "alpha gamma"}},
    {"Celu", 12, widened<celu>, {1, 1, "alpha"}},
    {"Softsign", 1, widened<softsign>},
    {"Mish", 18, widened<mish>},
    {"ThresholdedRelu", 10, widened<thresholded_relu>, {1, 1, "alpha"}},
    {"Shrink", 9, widened<shrink>, {1, 1, "bias lambd"}},

    {"Softmax", 1, over_trailing_axes<softmax>, {1, 1, "axis"}},
    {"Softmax", 13, over_one_axis<softmax>, {1, 1, "axis"}},
    {"LogSoftmax", 1, over_trailing_axes<precise_log_softmax>, {1, 1, "axis"}},
    {"LogSoftmax", 13, over_one_axis<precise_log_softmax>, {1, 1, "axis"}},
    {"Hardmax", 1, over_trailing_axes<hardmax>, {1, 1, "axis"}},
    {"Hardmax", 13, over_one_axis<hardmax>, {1, 1, "axis"}},
    {"BatchNormalization", 7, batch_normalization, {5, 5, "epsilon momentum spatial", 5}},
    {"BatchNormalization", 9, batch_normalization, {5, 5, "epsilon momentum", 5}},
    {"BatchNormalization", 14, batch_normalization, {5, 5, "epsilon momentum training_mode", 3}},
    {"InstanceNormalization", 6, instance_normalization, {3, 3, "epsilon"}},
    {"GroupNormalization", 18, group_normalization, {3, 3, "epsilon num_groups stash_type"}},
    {"LpNormalization", 1, widened<lp_normalization>, {1, 1, "axis p"}},
    {"MeanVarianceNormalization", 9, widened<mean_variance_normalization>, {1, 1, "axes epsilon"}},
    // ONNX Runtime had the operator before the standard did, and its tools save it in any opset.
    {"LayerNormalization", 1, layer_normalization, {2, 3, "axis epsilon stash_type", 3}},
    {"RMSNormalization", 23, rms_normalization, {2, 2, "axis epsilon stash_type"}},

    {"Dropout", 7, dropout<false>, {1, 1, "ratio", 2}},
    {"Dropout", 10, dropout<true>, {1, 1, "ratio", 2}},
    {"Dropout", 12, dropout<true>, {1, 3, "seed", 2}},
});

}  // namespace

std::span<const Operator> network_operators() { return kOperators; }

}  // namespace adjoin::onnx
