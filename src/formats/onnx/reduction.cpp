// ONNX's reductions, running totals and losses. A reduction keeps its input's dtype, and has a
// value on an empty set.
#include <array>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "adjoin/nn.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

/// `options` has its axes, counted from the front. The result may be of a wider dtype.
using Reducer = Value (*)(const Value& x, const ReduceOptions& options);

template <Reducer Function>
Results reduce(const Call& call) {
  const Value x = call.input(0);
  Axes axes = resolve_axes(call.optional_list("axes", 1).value_or(Axes()), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes", false)) {
    axes = axes_between(0, x.rank());
  }
  return astype(Function(x, {std::move(axes), call.flag("keepdims", true)}), x.dtype());
}

/// How many elements go into each result.
int64_t set_size(const Value& x, const ReduceOptions& options) {
  int64_t size = 1;
  for (const int64_t axis : *options.axes) size *= x.extent(axis);
  return size;
}

/// The result for empty sets. Converted to an integer, an infinity is the type's limit.
Value filled(const Value& x, const ReduceOptions& options, double fill) {
  return full(x.graph(), sum(x, options).shape(), fill, DType::F64);
}

/// `x` in a float type that can hold its sums and squares.
Value as_real(const Value& x) {
  return is_float(x.dtype()) ? widen_half(x) : astype(x, DType::F64);
}

Value average(const Value& x, const ReduceOptions& options) {
  if (is_float(x.dtype())) return mean(x, options);
  const Value total = sum(x, options);
  return truncating_divide(total, full_like(total, set_size(x, options)));
}

Value largest(const Value& x, const ReduceOptions& options) {
  if (set_size(x, options) > 0) return max(x, options);
  return filled(x, options, x.dtype() == DType::Bool ? 0 : -kInfinity);
}

Value smallest(const Value& x, const ReduceOptions& options) {
  return set_size(x, options) > 0 ? min(x, options) : filled(x, options, kInfinity);
}

Value sum_of_magnitudes(const Value& x, const ReduceOptions& options) {
  return sum(abs(x), options);
}

Value sum_of_squares(const Value& x, const ReduceOptions& options) {
  return sum(square(widen_half(x)), options);
}

Value euclidean_norm(const Value& x, const ReduceOptions& options) {
  return sqrt(sum(square(as_real(x)), options));
}

Value log_of_sum(const Value& x, const ReduceOptions& options) {
  return log(sum(as_real(x), options));
}

Value log_sum_exp(const Value& x, const ReduceOptions& options) {
  if (set_size(x, options) == 0) return filled(x, options, -kInfinity);
  Value result = as_real(x);
  for (const int64_t axis : *options.axes) result = nn::logsumexp(result, axis, true);
  return options.keepdims ? result : squeeze(result, *options.axes);
}

template <Reducer Function>
Results locate(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = resolve_axis(call.integer("axis", 0), x.rank());
  const ReduceOptions options{Axes{axis}, call.flag("keepdims", true)};
  if (!call.flag("select_last_index", false)) return Function(x, options);
  return (x.extent(axis) - 1) - Function(flip(x, {axis}), options);
}

template <Value (*Function)(const Value&, int64_t, bool)>
Results accumulate(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = resolve_axis(call.known_scalar<int64_t>(call.input(1)), x.rank());
  const auto oriented = [&](const Value& y) {
    return call.flag("reverse", false) ? flip(y, {axis}) : y;
  };
  const Value totals = Function(oriented(x), axis, call.flag("exclusive", false));
  return astype(oriented(window_along(totals, axis, 0, x.extent(axis))), x.dtype());
}

/// Each round doubles the number of elements that a total covers.
Results log_cumulative_sum_exp(const Call& call) {
  Value totals = widen_half(call.input(0));
  const int64_t axis = resolve_axis(call.integer("axis", 0), totals.rank());
  const int64_t extent = totals.extent(axis);
  for (int64_t reach = 1; reach < extent; reach *= 2) {
    const Value later = logaddexp(window_along(totals, axis, 0, extent - reach),
                                  window_along(totals, axis, reach, extent - reach));
    totals = concat({window_along(totals, axis, 0, reach), later}, axis);
  }
  return astype(totals, call.input(0).dtype());
}

/// `log_probabilities` is [batch, classes, ...].
Value likelihood_loss(const Call& call, const Value& log_probabilities) {
  require_rank(log_probabilities, 2);
  Value labels = call.input(1);
  Shape shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  require_shape(labels, shape);

  Value is_counted = full(call.graph(), shape, true, DType::Bool);
  if (call.has("ignore_index"))
    is_counted = not_equal(astype(labels, DType::I64), call.integer("ignore_index"));
  labels = where(is_counted, labels, 0);
  const Value picked = squeeze(take_along_axis(log_probabilities, expand_dims(labels, 1), 1), {1});
  const Value weights = call.input(2) ? take(widen_half(call.input(2)), labels) : ones_like(picked);
  Value losses = where(is_counted, -picked * weights, 0);
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") losses = sum(losses);
  if (reduction == "mean") losses = losses / sum(where(is_counted, weights, 0));
  return astype(losses, call.input(0).dtype());
}

Results negative_log_likelihood(const Call& call) {
  return likelihood_loss(call, widen_half(call.input(0)));
}

Results softmax_cross_entropy(const Call& call) {
  const Value log_probabilities = precise_log_softmax(widen_half(call.input(0)), 1);
  return std::vector{likelihood_loss(call, log_probabilities),
                     astype(log_probabilities, call.input(0).dtype())};
}

constexpr Signature kAxesAttribute{1, 1, "axes keepdims"};
constexpr Signature kAxesInput{1, 2, "keepdims noop_with_empty_axes"};

constexpr auto kOperators = std::to_array<Operator>({
    {"ReduceSum", 1, reduce<sum>, kAxesAttribute},
    {"ReduceSum", 13, reduce<sum>, kAxesInput},
    {"ReduceMean", 1, reduce<average>, kAxesAttribute},
    {"ReduceMean", 18, reduce<average>, kAxesInput},
    {"ReduceMax", 1, reduce<largest>, kAxesAttribute},
    {"ReduceMax", 18, reduce<largest>, kAxesInput},
    {"ReduceMin", 1, reduce<smallest>, kAxesAttribute},
    {"ReduceMin", 18, reduce<smallest>, kAxesInput},
    {"ReduceL1", 1, reduce<sum_of_magnitudes>, kAxesAttribute},
    {"ReduceL1", 18, reduce<sum_of_magnitudes>, kAxesInput},
    {"ReduceL2", 1, reduce<euclidean_norm>, kAxesAttribute},
    {"ReduceL2", 18, reduce<euclidean_norm>, kAxesInput},
    {"ReduceSumSquare", 1, reduce<sum_of_squares>, kAxesAttribute},
    {"ReduceSumSquare", 18, reduce<sum_of_squares>, kAxesInput},
    {"ReduceLogSum", 1, reduce<log_of_sum>, kAxesAttribute},
    {"ReduceLogSum", 18, reduce<log_of_sum>, kAxesInput},
    {"ReduceLogSumExp", 1, reduce<log_sum_exp>, kAxesAttribute},
    {"ReduceLogSumExp", 18, reduce<log_sum_exp>, kAxesInput},
    {"ReduceProd", 1, reduce<prod>, kAxesAttribute},
    {"ReduceProd", 18, reduce<prod>, kAxesInput},
    {"ArgMax", 1, locate<argmax>, {1, 1, "axis keepdims select_last_index"}},
    {"ArgMin", 1, locate<argmin>, {1, 1, "axis keepdims select_last_index"}},

    {"CumSum", 11, accumulate<cumulative_sum>, {2, 2, "exclusive reverse"}},
    {"CumProd", 26, accumulate<cumulative_prod>, {2, 2, "exclusive reverse"}},
    {"LogCumSumExp", 29, log_cumulative_sum_exp, {1, 1, "axis"}},

    {"NegativeLogLikelihoodLoss", 12, negative_log_likelihood, {2, 3, "ignore_index reduction"}},
    {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy, {2, 3, "ignore_index reduction", 2}},
});

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace adjoin::onnx
