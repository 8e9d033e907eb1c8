// The Mamba block and its convolution, which are ordinary operations around the selective scan.
#include "adjoin/mamba.hpp"

#include "adjoin/nn.hpp"
#include "nn/recurrence.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"

namespace adjoin::nn {
namespace {

using std::int64_t;

Value columns(const Value& x, int64_t first, int64_t count) {
  return ops::slice_along(x, x.rank() - 1, {first, first + count});
}

Value project(const Value& x, const Value& matrix, const Value& bias = {}) {
  const Value y = matmul(x, matrix_transpose(matrix));
  return bias ? y + bias : y;
}

}  // namespace

RecurrenceResult causal_conv(const Value& x, const Value& weights, const Value& bias,
                             const RecurrenceOptions& options) {
  const ShapeCheck check{"causal_conv"};
  const auto [batch, length, channels] = check.extents<3>("x", x, "[batch, length, channels]");
  const int64_t window = check.extents<2>("weights", weights, "[channels, window]")[1];
  check("weights", weights, "[channels, window]", {channels, std::max<int64_t>(window, 1)});
  const Shape state = {batch, window - 1, channels};
  check("bias", bias, "[channels]", {channels});
  check("initial_state", options.initial_state, "[batch, window - 1, channels]", state);
  check.resets(options.resets, batch, length);

  DType dtype = ops::real_dtype(promote(x.dtype(), weights.dtype()));
  if (bias) dtype = promote(dtype, bias.dtype());
  const Value before =
      options.initial_state ? options.initial_state : full(x.graph(), state, 0, x.dtype());
  const Value inputs = concat({before, x}, 1);
  if (!is_complex(dtype)) ops::require_real("causal_conv", before);
  const Value resets = options.resets ? pad(options.resets, {{0, 0}, {window - 1, 0}}) : Value();
  const auto steps_from = [](const Value& sequence, int64_t first, int64_t count) {
    return ops::slice_along(sequence, 1, {first, first + count});
  };
  // The `count` inputs from `first` on, each zeroed if there is a reset in the `lag` steps after.
  const auto surviving = [&](int64_t first, int64_t count, int64_t lag) {
    Value kept = steps_from(inputs, first, count);
    for (int64_t later = 1; resets && later <= lag; ++later) {
      kept = where(expand_dims(steps_from(resets, first + later, count), 2), 0, kept);
    }
    return kept;
  };

  Value y = bias ? widened(bias, dtype) : Value();
  for (int64_t tap = 0; tap < window; ++tap) {
    const Value term = widened(surviving(tap, length, window - 1 - tap), dtype) *
                       widened(reshape(columns(weights, tap, 1), {channels}), dtype);
    y = y ? y + term : term;
  }
  std::vector<Value> last = {surviving(0, 0, 0)};
  for (int64_t tap = 0; tap < window - 1; ++tap) {
    last.push_back(surviving(length + tap, 1, window - 2 - tap));
  }
  return {astype(y, dtype), concat(last, 1)};
}

MambaResult mamba_block(const Value& x, const MambaWeights& weights, const MambaOptions& options) {
  const ShapeCheck check{"mamba_block"};
  const int64_t width = check.extents<3>("x", x, "[batch, length, width]")[2];
  const auto [channels, state] = check.extents<2>("a_log", weights.a_log, "[channels, state]");
  const int64_t rank =
      check.extents<2>("delta_projection", weights.delta_projection, "[channels, rank]")[1];
  const int64_t window = check.extents<2>("conv", weights.conv, "[channels, window]")[1];
  check.required("in_projection", weights.in_projection, "[2 * channels, width]",
                 {2 * channels, width});
  check.required("conv", weights.conv, "[channels, window]", {channels, window});
  check.required("scan_projection", weights.scan_projection, "[rank + 2 * state, channels]",
                 {rank + (2 * state), channels});
  check.required("delta_projection", weights.delta_projection, "[channels, rank]",
                 {channels, rank});
  check.required("delta_bias", weights.delta_bias, "[channels]", {channels});
  check.required("skip", weights.skip, "[channels]", {channels});
  check.required("out_projection", weights.out_projection, "[width, channels]", {width, channels});
  check("in_bias", weights.in_bias, "[2 * channels]", {2 * channels});
  check("conv_bias", weights.conv_bias, "[channels]", {channels});
  check("out_bias", weights.out_bias, "[width]", {width});

  const Value halves = project(x, weights.in_projection, weights.in_bias);
  const RecurrenceResult convolved =
      causal_conv(columns(halves, 0, channels), weights.conv, weights.conv_bias,
                  {options.initial_state.conv, options.resets});
  const Value input = silu(convolved.y);

  const Value selection = project(input, weights.scan_projection);
  const Value delta =
      softplus(project(columns(selection, 0, rank), weights.delta_projection, weights.delta_bias));
  const Value a = -exp(widened(weights.a_log, weights.a_log.dtype()));
  const RecurrenceResult scanned = selective_scan(input, delta, a, columns(selection, rank, state),
                                                  columns(selection, rank + state, state),
                                                  {options.initial_state.scan, options.resets});

  const Value gated =
      (scanned.y + (input * weights.skip)) * silu(columns(halves, channels, channels));
  return {project(gated, weights.out_projection, weights.out_bias),
          {convolved.state, scanned.state}};
}

}  // namespace adjoin::nn
