// An optimiser is a list of stages. Each rewrites the updates, and may keep moments of its own.
#include "adjoin/optim.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"

namespace adjoin::optim {
namespace {

using std::int64_t;
using Values = std::vector<Value>;

/// One step, as a stage sees it. The stage replaces the updates and its moments.
struct Step {
  /// The steps taken before this one.
  Value count;
  const Values& params;
  Values updates;
  std::span<Value> moments = {};

  Value& moment(std::size_t number, std::size_t param) const {
    return moments[(number * updates.size()) + param];
  }
};

}  // namespace

struct Optimizer::Stage {
  std::function<void(Step&)> apply;
  std::size_t moments = 0;
  /// Whether a parameter of this shape has no use for that moment, which is then a scalar.
  bool (*is_unused)(std::size_t moment, const Shape& shape) = nullptr;
};

namespace {

Optimizer from_stage(Optimizer::Stage stage) {
  return Optimizer({std::make_shared<const Optimizer::Stage>(std::move(stage))});
}

/// A stage that treats parameters one by one: `rule` gives the new update of each.
Optimizer for_each_param(std::size_t moments,
                         const std::function<Value(const Step&, std::size_t)>& rule,
                         decltype(Optimizer::Stage::is_unused) is_unused = nullptr) {
  const auto apply = [rule](Step& step) {
    for (std::size_t i = 0; i < step.updates.size(); ++i) step.updates[i] = rule(step, i);
  };
  return from_stage({apply, moments, is_unused});
}

void require_floats(const TensorType& type) {
  if (!is_float(type.dtype)) fail<DTypeError>("optim: expected floats, got {}", to_string(type));
}

DType working_dtype(const TensorType& type) {
  require_floats(type);
  return ops::working_dtype(type.dtype);
}

Value widened(const Value& x) { return astype(x, working_dtype(x.type())); }

template <class Tensor>
std::vector<TensorType> state_types(const Optimizer::Stages& stages,
                                    const std::vector<Tensor>& params) {
  if (params.empty()) fail<ArgumentError>("optim: expected at least one parameter, got none");
  std::vector<TensorType> types = {{{}, DType::I64}};
  for (const auto& stage : stages) {
    for (std::size_t moment = 0; moment < stage->moments; ++moment) {
      for (const Tensor& param : params) {
        const bool is_unused =
            stage->is_unused != nullptr && stage->is_unused(moment, param.shape());
        types.push_back({is_unused ? Shape{} : param.shape(), working_dtype(param.type())});
      }
    }
  }
  return types;
}

void require_same_shapes(std::string_view name, const Values& params, const Values& changes) {
  if (params.size() != changes.size()) {
    fail<ArgumentError>("{}: expected a tensor for each of {} parameters, got {}", name,
                        params.size(), changes.size());
  }
  for (std::size_t i = 0; i < params.size(); ++i) {
    if (params[i].shape() == changes[i].shape()) continue;
    fail<ShapeError>("{}: expected the shape {} of parameter {}, got {}", name,
                     to_string(params[i].shape()), i, to_string(changes[i].shape()));
  }
}

void require_state(const std::vector<TensorType>& types, const Values& state) {
  if (state.size() != types.size()) {
    fail<ArgumentError>("update: expected the {} tensors of state that init gives, got {}",
                        types.size(), state.size());
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (state[i].type() == types[i]) continue;
    fail<ArgumentError>("update: for these gradients, tensor {} of the state must be {}, got {}", i,
                        to_string(types[i]), to_string(state[i].type()));
  }
}

void require_decay(std::string_view name, std::string_view argument, double decay) {
  if (decay >= 0 && decay < 1) return;
  fail<ArgumentError>("{}: {} must be at least 0 and below 1, got {}", name, argument, decay);
}

void require_size(std::string_view name, std::string_view argument, double number) {
  if (number >= 0) return;
  fail<ArgumentError>("{}: {} must be at least 0, got {}", name, argument, number);
}

void require_adam(std::string_view name, const AdamOptions& options) {
  require_decay(name, "b1", options.b1);
  require_decay(name, "b2", options.b2);
  require_size(name, "eps", options.eps);
}

// Directions

Value blend(const Value& average, const Value& sample, double decay) {
  return (decay * average) + ((1 - decay) * sample);
}

/// 1 / (1 - decay^steps), which undoes an average's start from zero. f32 could not hold the decay,
/// but holds its logarithm.
Value correction(const Value& steps, double decay, DType dtype) {
  return -1 / expm1(astype(steps, dtype) * std::log(decay));
}

Value adam_direction(const Step& step, std::size_t i, const AdamOptions& options) {
  const Value& gradient = step.updates[i];
  Value& first = step.moment(0, i);
  Value& second = step.moment(1, i);
  first = blend(first, gradient, options.b1);
  second = blend(second, square(gradient), options.b2);
  const Value steps = step.count + 1;
  const Value deviation = sqrt(second * correction(steps, options.b2, gradient.dtype()));
  return first * correction(steps, options.b1, gradient.dtype()) / (deviation + options.eps);
}

/// Moves every singular value of `matrix` near to 1, by Jordan's quintic Newton-Schulz iteration.
Value orthogonalized(const Value& matrix, int64_t iterations) {
  const bool is_tall = matrix.extent(0) > matrix.extent(1);
  Value x = is_tall ? matrix_transpose(matrix) : matrix;
  x = x * reciprocal(global_norm({x}) + 1e-8);
  for (int64_t i = 0; i < iterations; ++i) {
    const Value gram = matmul(x, matrix_transpose(x));
    x = (3.4445 * x) + matmul((-4.7750 * gram) + (2.0315 * matmul(gram, gram)), x);
  }
  return is_tall ? matrix_transpose(x) : x;
}

Value muon_direction(const Step& step, std::size_t i, const MuonOptions& options) {
  const Value& gradient = step.updates[i];
  if (gradient.rank() != 2) return adam_direction(step, i, options.adam);
  Value& momentum = step.moment(0, i);
  momentum = blend(momentum, gradient, options.beta);
  const Value ahead = options.nesterov ? blend(momentum, gradient, options.beta) : momentum;
  const double aspect = static_cast<double>(gradient.extent(1)) /
                        static_cast<double>(std::max<int64_t>(gradient.extent(0), 1));
  return orthogonalized(ahead, options.ns_steps) * std::sqrt(std::max(1.0, aspect));
}

/// Adds the weight decay to a direction, and takes a step against the sum.
Optimizer descend(std::string_view name, const Schedule& learning_rate, double weight_decay) {
  require_size(name, "weight_decay", weight_decay);
  return from_stage({[=](Step& step) {
    if (weight_decay != 0 && step.params.empty()) {
      fail<ArgumentError>("{}: weight decay needs the parameters, so pass them to update", name);
    }
    // A rate is as wide as its count, and some devices have no f64.
    const bool is_wide = std::ranges::count(step.updates, DType::F64, &Value::dtype) > 0;
    const Value rate =
        learning_rate(is_wide ? step.count : astype(minimum(step.count, INT32_MAX), DType::I32));
    if (is_complex(rate.dtype())) {
      fail<DTypeError>("{}: expected a real learning rate, got {}", name, to_string(rate.type()));
    }
    if (rate.rank() != 0) {
      fail<ShapeError>("{}: expected a scalar learning rate, got {}", name, to_string(rate.type()));
    }
    for (std::size_t i = 0; i < step.updates.size(); ++i) {
      Value& update = step.updates[i];
      if (weight_decay != 0) {
        update = update + (weight_decay * astype(widened(step.params[i]), update.dtype()));
      }
      update = update * -astype(rate, update.dtype());
    }
  }});
}

Optimizer adam_named(std::string_view name, const Schedule& learning_rate, double weight_decay,
                     const AdamOptions& options) {
  require_adam(name, options);
  const auto rule = [=](const Step& step, std::size_t i) {
    return adam_direction(step, i, options);
  };
  return chain({for_each_param(2, rule), descend(name, learning_rate, weight_decay)});
}

// Schedules

void require_steps(std::string_view name, int64_t steps) {
  if (steps < 1) fail<ArgumentError>("{}: steps must be at least 1, got {}", name, steps);
}

Value as_real(const Value& count) { return astype(count, ops::real_dtype(count.dtype())); }

/// From 0 to 1 in `steps` steps.
Value progress(const Value& count, int64_t steps) {
  return minimum(maximum(as_real(count) / std::max<int64_t>(steps, 1), 0), 1);
}

Value interpolate(double start, double end, const Value& fraction) {
  return (start * (1 - fraction)) + (end * fraction);
}

}  // namespace

Schedule::Schedule(double rate)
    : function_([rate](const Value& count) {
        return full(count.graph(), {}, rate, as_real(count).dtype());
      }) {}

Schedule linear_schedule(double start, double end, int64_t steps) {
  require_steps("linear_schedule", steps);
  return [=](const Value& count) { return interpolate(start, end, progress(count, steps)); };
}

Schedule exponential_decay(double start, int64_t steps, double rate) {
  require_steps("exponential_decay", steps);
  require_size("exponential_decay", "rate", rate);
  return [=](const Value& count) { return start * pow(rate, as_real(count) / steps); };
}

Schedule cosine_decay_schedule(double start, int64_t steps, double alpha) {
  require_steps("cosine_decay_schedule", steps);
  return warmup_cosine_decay_schedule(start, start, 0, steps, alpha * start);
}

Schedule warmup_cosine_decay_schedule(double start, double peak, int64_t warmup_steps,
                                      int64_t steps, double end) {
  if (warmup_steps < 0 || warmup_steps >= steps) {
    fail<ArgumentError>(
        "warmup_cosine_decay_schedule: expected 0 <= warmup_steps < steps, got {} and {}",
        warmup_steps, steps);
  }
  return [=](const Value& count) {
    const Value beyond = as_real(count) - warmup_steps;
    const Value angle = std::numbers::pi * progress(beyond, steps - warmup_steps);
    return where(beyond < 0, interpolate(start, peak, progress(count, warmup_steps)),
                 interpolate(peak, end, 0.5 * (1 - cos(angle))));
  };
}

std::vector<Array> Optimizer::init(const std::vector<Array>& params) const {
  std::vector<Array> state;
  for (const TensorType& type : state_types(stages_, params)) {
    state.push_back(Array::full(type.shape, 0, type.dtype));
  }
  return state;
}

Values Optimizer::init(const Values& params) const {
  Values state;
  for (const TensorType& type : state_types(stages_, params)) {
    state.push_back(full(params[0].graph(), type.shape, 0, type.dtype));
  }
  return state;
}

Update Optimizer::update(const Values& gradients, const Values& state, const Values& params) const {
  if (!params.empty()) require_same_shapes("update", params, gradients);
  require_state(state_types(stages_, gradients), state);

  Step step{state[0], params, gradients};
  for (Value& update : step.updates) update = widened(update);
  Values next = state;
  next[0] = step.count + 1;
  std::span<Value> rest = std::span(next).subspan(1);
  for (const auto& stage : stages_) {
    step.moments = rest.first(stage->moments * gradients.size());
    rest = rest.subspan(step.moments.size());
    stage->apply(step);
  }
  return {std::move(step.updates), std::move(next)};
}

Values apply_updates(const Values& params, const Values& updates) {
  require_same_shapes("apply_updates", params, updates);
  Values results;
  for (std::size_t i = 0; i < params.size(); ++i) {
    const Value moved = widened(params[i]) + updates[i];
    require_floats(moved.type());
    results.push_back(astype(moved, params[i].dtype()));
  }
  return results;
}

Optimizer chain(const std::vector<Optimizer>& optimizers) {
  Optimizer::Stages stages;
  for (const Optimizer& each : optimizers) {
    stages.insert(stages.end(), each.stages().begin(), each.stages().end());
  }
  return Optimizer(std::move(stages));
}

Optimizer clip(double limit) {
  require_size("clip", "limit", limit);
  return for_each_param(0, [=](const Step& step, std::size_t i) {
    return minimum(maximum(step.updates[i], -limit), limit);
  });
}

Optimizer clip_by_global_norm(double limit) {
  require_size("clip_by_global_norm", "limit", limit);
  return from_stage({[=](Step& step) {
    const Value norm = global_norm(step.updates);
    const Value factor = where(norm <= limit, 1, limit / norm);
    for (Value& update : step.updates) update = update * astype(factor, update.dtype());
  }});
}

Value global_norm(const Values& values) {
  if (values.empty()) fail<ArgumentError>("global_norm: expected at least one tensor, got none");
  Value total;
  for (const Value& value : values) {
    const Value squares = sum(square(widened(value)));
    total = total ? total + squares : squares;
  }
  return sqrt(total);
}

Optimizer sgd(const Schedule& learning_rate, const SgdOptions& options) {
  require_decay("sgd", "momentum", options.momentum);
  if (options.momentum == 0) return descend("sgd", learning_rate, 0);
  const auto rule = [=](const Step& step, std::size_t i) {
    Value& velocity = step.moment(0, i);
    velocity = step.updates[i] + (options.momentum * velocity);
    return options.nesterov ? step.updates[i] + (options.momentum * velocity) : velocity;
  };
  return chain({for_each_param(1, rule), descend("sgd", learning_rate, 0)});
}

Optimizer adam(const Schedule& learning_rate, const AdamOptions& options) {
  return adam_named("adam", learning_rate, 0, options);
}

Optimizer adamw(const Schedule& learning_rate, double weight_decay, const AdamOptions& options) {
  return adam_named("adamw", learning_rate, weight_decay, options);
}

Optimizer lion(const Schedule& learning_rate, const LionOptions& options) {
  require_decay("lion", "b1", options.b1);
  require_decay("lion", "b2", options.b2);
  const auto rule = [=](const Step& step, std::size_t i) {
    Value& momentum = step.moment(0, i);
    Value direction = sign(blend(momentum, step.updates[i], options.b1));
    momentum = blend(momentum, step.updates[i], options.b2);
    return direction;
  };
  return chain({for_each_param(1, rule), descend("lion", learning_rate, options.weight_decay)});
}

Optimizer muon(const Schedule& learning_rate, const MuonOptions& options) {
  constexpr int64_t kMostIterations = 100;
  require_decay("muon", "beta", options.beta);
  require_adam("muon", options.adam);
  if (options.ns_steps < 1 || options.ns_steps > kMostIterations) {
    fail<ArgumentError>("muon: ns_steps must be from 1 to {}, got {}", kMostIterations,
                        options.ns_steps);
  }
  const auto rule = [=](const Step& step, std::size_t i) {
    return muon_direction(step, i, options);
  };
  const auto is_unused = [](std::size_t moment, const Shape& shape) {
    return moment == 1 && shape.size() == 2;
  };
  return chain(
      {for_each_param(2, rule, is_unused), descend("muon", learning_rate, options.weight_decay)});
}

}  // namespace adjoin::optim
