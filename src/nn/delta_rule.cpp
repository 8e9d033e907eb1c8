// The gated delta rule: a composite whose decomposition is a `scan`.
#include <cmath>

#include "adjoin/control.hpp"
#include "adjoin/mamba.hpp"
#include "nn/recurrence.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"

namespace adjoin::nn {
namespace {

using std::int64_t;
using Values = std::vector<Value>;

std::vector<TensorType> infer(const ir::OpDef& op, std::span<const TensorType> operands,
                              const ir::Attributes& attributes) {
  ensure(operands.size() == 6 || operands.size() == 7, "the delta rule has its operands");
  return {infer_same_real(op, operands.subspan(3, 1), attributes)[0], operands[0]};
}

/// rows @ matrices, for each head. As a sum of products, it fuses with the state's update.
Value times(const Value& rows, const Value& matrices) {
  return sum(expand_dims(rows, 3) * matrices, {.axes = Axes{2}});
}

ScanResult step(const Values& carry, const Values& at) {
  const Value& q = at[0];
  const Value& k = at[1];
  const Value& v = at[2];
  const Value decay = exp(expand_dims(expand_dims(at[3], 2), 3));
  const Value beta = expand_dims(at[4], 2);
  const Value kept =
      at.size() > 5 ? where(reshape(at[5], {q.extent(0), 1, 1, 1}), 0, carry[0]) : carry[0];
  const Value decayed = decay * kept;
  const Value correction = beta * (v - times(k, decayed));
  const Value state = decayed + (expand_dims(k, 3) * expand_dims(correction, 2));
  return {{state}, {times(q, state)}};
}

Values decompose(const ir::Call& call) {
  Values by_step;
  for (const Value& operand : call.operands.subspan(1)) {
    by_step.push_back(ops::with_axis_moved(operand, 1, 0));
  }
  // A state is as large as a whole sequence of keys, so a gradient keeps few of them.
  const auto interval = static_cast<int64_t>(std::sqrt(by_step[0].extent(0))) + 1;
  const ScanResult result = scan(step, {call.operands[0]}, by_step, {.checkpoint_every = interval});
  return {ops::with_axis_moved(result.ys[0], 0, 1), result.carry[0]};
}

}  // namespace

constinit const ir::OpDef kGatedDeltaRule{.name = "gated_delta_rule",
                                          .family = ir::Family::Composite,
                                          .infer = infer,
                                          .decompose = decompose,
                                          .precision_class = ir::PrecisionClass::Reduction,
                                          .batch = ops::batch_into_first_axis};

RecurrenceResult gated_delta_rule(const Value& q, const Value& k, const Value& v,
                                  const Value& log_decay, const Value& beta,
                                  const RecurrenceOptions& options, std::optional<double> scale) {
  const ShapeCheck check{kGatedDeltaRule.name};
  constexpr std::string_view kKeyAxes = "[batch, length, heads, key width]";
  constexpr std::string_view kValueAxes = "[batch, length, heads, value width]";
  const auto [batch, length, heads, key_width] = check.extents<4>("q", q, kKeyAxes);
  const int64_t value_width = check.extents<4>("v", v, kValueAxes)[3];
  const Shape state = {batch, heads, key_width, value_width};
  check.required("k", k, kKeyAxes, q.shape());
  check.required("v", v, kValueAxes, {batch, length, heads, value_width});
  check.required("log_decay", log_decay, "[batch, length, heads]", {batch, length, heads});
  check.required("beta", beta, "[batch, length, heads]", {batch, length, heads});
  check("initial_state", options.initial_state, "[batch, heads, key width, value width]", state);
  check.resets(options.resets, batch, length);

  const auto [dtype, y_dtype] =
      recurrence_dtypes({q, k, v}, {log_decay, beta, options.initial_state});
  Values operands = {options.initial_state ? astype(options.initial_state, dtype)
                                           : full(q.graph(), state, 0, dtype),
                     astype(q, dtype) * scale.value_or(1 / std::sqrt(key_width))};
  for (const Value& each : {k, v, log_decay, beta}) operands.push_back(astype(each, dtype));
  if (options.resets) operands.push_back(options.resets);
  const Values results = ir::apply_all(kGatedDeltaRule, operands);
  return {astype(results[0], y_dtype), results[1]};
}

}  // namespace adjoin::nn
