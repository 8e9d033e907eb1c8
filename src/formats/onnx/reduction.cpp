// ONNX's reductions. Each keeps its input's dtype, and has a value on an empty set.
#include <array>
#include <limits>
#include <numeric>

#include "adjoin/nn.hpp"
#include "adjoin/ops.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `options` has its axes, counted from the front. The result may be of a wider dtype.
using Reducer = Value (*)(const Value& x, const ReduceOptions& options);

template <Reducer Function>
Results reduce(const Call& call) {
  const Value x = call.input(0);
  Axes axes = resolve_axes(call.optional_list("axes", 1).value_or(Axes()), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes", false)) {
    axes.resize(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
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
});

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace adjoin::onnx
