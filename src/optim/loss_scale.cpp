#include "adjoin/loss_scale.hpp"

#include <cmath>
#include <utility>

#include "adjoin/arrays.hpp"
#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "ops/halves.hpp"

namespace adjoin::optim {
namespace {

using Values = std::vector<Value>;

/// A scale of 0 or infinity could never recover.
constexpr double kLeastScale = 0x1p-24;
constexpr double kGreatestScale = 0x1p64;

/// The positions in the state.
enum Entry : std::uint8_t { Scale, FiniteSteps, SkippedSteps, FirstInner };

void require_state(std::string_view name, const Values& state) {
  const TensorType counter{{}, DType::I64};
  if (state.size() < FirstInner || state[Scale].type() != TensorType{{}, DType::F32} ||
      state[FiniteSteps].type() != counter || state[SkippedSteps].type() != counter) {
    fail<ArgumentError>("{}: expected the state that a loss-scaled optimiser's init gives", name);
  }
}

}  // namespace

LossScaled::LossScaled(Optimizer inner, const LossScaleOptions& options)
    : inner_(std::move(inner)), options_(options) {
  if (std::isnan(options.initial_scale) || options.initial_scale < kLeastScale ||
      options.initial_scale > kGreatestScale) {
    fail<ArgumentError>("loss_scaled: initial_scale must be from 2^-24 to 2^64, got {}",
                        options.initial_scale);
  }
  if (!std::isfinite(options.factor) || options.factor < 1) {
    fail<ArgumentError>("loss_scaled: factor must be finite and at least 1, got {}",
                        options.factor);
  }
  if (options.growth_interval < 1) {
    fail<ArgumentError>("loss_scaled: growth_interval must be at least 1, got {}",
                        options.growth_interval);
  }
}

std::vector<Array> LossScaled::init(const std::vector<Array>& params) const {
  std::vector<Array> state = inner_.init(params);
  state.insert(state.begin(), {Array::full({}, options_.initial_scale, DType::F32),
                               Array::full({}, 0, DType::I64), Array::full({}, 0, DType::I64)});
  return state;
}

Values LossScaled::init(const Values& params) const {
  Values state = inner_.init(params);
  const Graph graph = params.front().graph();
  const Value zero = full(graph, {}, 0, DType::I64);
  state.insert(state.begin(), {full(graph, {}, options_.initial_scale, DType::F32), zero, zero});
  return state;
}

Update LossScaled::update(const Values& gradients, const Values& state,
                          const Values& params) const {
  require_state("update", state);
  const Value& scale = state[Scale];
  Values unscaled;
  Value is_finite = full(scale.graph(), {}, true, DType::Bool);
  for (const Value& gradient : gradients) {
    if (!is_float(gradient.dtype())) {
      fail<DTypeError>("optim: expected floats, got {}", to_string(gradient.type()));
    }
    unscaled.push_back(ops::widen_half(gradient) * reciprocal(scale));
    is_finite = logical_and(is_finite, all(isfinite(unscaled.back())));
  }

  const Values before(state.begin() + FirstInner, state.end());
  Update step = inner_.update(unscaled, before, params);
  for (Value& update : step.updates) update = where(is_finite, update, 0);
  for (std::size_t i = 0; i < before.size(); ++i) {
    step.state[i] = where(is_finite, step.state[i], before[i]);
  }

  const Value streak = where(is_finite, state[FiniteSteps] + 1, 0);
  const Value grows = streak >= options_.growth_interval;
  const Value next =
      where(is_finite, where(grows, scale * options_.factor, scale), scale / options_.factor);
  step.state.insert(step.state.begin(),
                    {minimum(maximum(next, kLeastScale), kGreatestScale), where(grows, 0, streak),
                     where(is_finite, state[SkippedSteps], state[SkippedSteps] + 1)});
  return step;
}

Value scale_loss(const Value& loss, const Values& state) {
  require_state("scale_loss", state);
  return ops::widen_half(loss) * state[Scale];
}

}  // namespace adjoin::optim
