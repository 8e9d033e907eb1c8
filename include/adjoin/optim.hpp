// Optimisers as graph operations, so that a whole training step is one program. Names and formulas
// are Optax's.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::optim {

/// A learning rate, as a function of the number of steps taken so far. Both are scalars.
class ADJOIN_API Schedule {
 public:
  /// A constant rate.
  Schedule(double rate);
  template <std::invocable<const Value&> Function>
  Schedule(Function function) : function_(std::move(function)) {}

  Value operator()(const Value& count) const { return function_(count); }

 private:
  std::function<Value(const Value&)> function_;
};

/// From `start` to `end` in `steps` steps, and then constant.
ADJOIN_API Schedule linear_schedule(double start, double end, std::int64_t steps);
/// start * rate^(count / steps).
ADJOIN_API Schedule exponential_decay(double start, std::int64_t steps, double rate);
/// Half a cosine from `start` to `alpha * start` in `steps` steps, and then constant.
ADJOIN_API Schedule cosine_decay_schedule(double start, std::int64_t steps, double alpha = 0);
/// Linear from `start` to `peak`, then half a cosine to `end`. `steps` includes the warm-up.
ADJOIN_API Schedule warmup_cosine_decay_schedule(double start, double peak,
                                                 std::int64_t warmup_steps, std::int64_t steps,
                                                 double end = 0);

struct Update {
  /// What to add to each parameter.
  std::vector<Value> updates;
  std::vector<Value> state;
};

/// Turns gradients into updates. It holds no state: that is a list of tensors which the caller
/// passes from step to step. The first counts the steps, as an i64 scalar. Then, for each moment
/// that the optimiser keeps, comes a tensor for each parameter: f32, or f64 for an f64 parameter.
class ADJOIN_API Optimizer {
 public:
  struct Stage;
  using Stages = std::vector<std::shared_ptr<const Stage>>;

  explicit Optimizer(Stages stages) : stages_(std::move(stages)) {}

  /// The state before the first step, on the host or in the parameters' graph.
  std::vector<Array> init(const std::vector<Array>& params) const;
  std::vector<Value> init(const std::vector<Value>& params) const;

  /// Only weight decay needs `params`. Updates have the dtype of the moments.
  Update update(const std::vector<Value>& gradients, const std::vector<Value>& state,
                const std::vector<Value>& params = {}) const;

  const Stages& stages() const { return stages_; }

 private:
  Stages stages_;
};

/// Each parameter plus its update, in the parameter's dtype.
ADJOIN_API std::vector<Value> apply_updates(const std::vector<Value>& params,
                                            const std::vector<Value>& updates);

/// Each optimiser takes the updates of the one before it as its gradients.
ADJOIN_API Optimizer chain(const std::vector<Optimizer>& optimizers);

/// Limits each element to [-limit, limit].
ADJOIN_API Optimizer clip(double limit);
/// Scales all gradients by one factor, so that their `global_norm` is at most `limit`.
ADJOIN_API Optimizer clip_by_global_norm(double limit);
/// The Euclidean norm of all the elements together.
ADJOIN_API Value global_norm(const std::vector<Value>& values);

struct SgdOptions {
  double momentum = 0;
  bool nesterov = false;
};
ADJOIN_API Optimizer sgd(const Schedule& learning_rate, const SgdOptions& options = {});

struct AdamOptions {
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
};
ADJOIN_API Optimizer adam(const Schedule& learning_rate, const AdamOptions& options = {});
/// Each step also takes `learning_rate * weight_decay` of every parameter away.
ADJOIN_API Optimizer adamw(const Schedule& learning_rate, double weight_decay = 1e-4,
                           const AdamOptions& options = {});

struct LionOptions {
  double b1 = 0.9;
  double b2 = 0.99;
  double weight_decay = 1e-3;
};
ADJOIN_API Optimizer lion(const Schedule& learning_rate, const LionOptions& options = {});

struct MuonOptions {
  double beta = 0.95;
  bool nesterov = true;
  /// Newton-Schulz iterations.
  std::int64_t ns_steps = 5;
  double weight_decay = 0;
  AdamOptions adam = {};
};
/// Orthogonalises the momentum of each matrix [inputs, outputs], and scales it by
/// sqrt(max(1, outputs / inputs)). Parameters of any other rank follow Adam.
ADJOIN_API Optimizer muon(const Schedule& learning_rate, const MuonOptions& options = {});

}  // namespace adjoin::optim
