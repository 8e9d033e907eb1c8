// Layers, losses, random numbers and optimisers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "adjoin/convolution.hpp"
#include "adjoin/loss_scale.hpp"
#include "adjoin/mamba.hpp"
#include "adjoin/nn.hpp"
#include "adjoin/optim.hpp"
#include "adjoin/random.hpp"
#include "binding.hpp"
#include "operands.hpp"

namespace adjoin::python {
namespace {

using std::int64_t;
using OptionalValue = std::optional<Value>;
using Values = std::vector<Value>;

Value or_absent(const OptionalValue& value) { return value.value_or(Value()); }

nn::Reduction parse_reduction(std::string_view name) {
  if (name == "mean") return nn::Reduction::Mean;
  if (name == "sum") return nn::Reduction::Sum;
  if (name == "none") return nn::Reduction::None;
  throw ArgumentError("cross_entropy: expected the reduction mean, sum or none, got " +
                      std::string(name));
}

void bind_layers(nb::module_& module) {
  module.def("rope",
             [](const OptionalValue& positions, const Value& x, double base, bool interleaved) {
               return nn::rope(x, {or_absent(positions), base, interleaved});
             });
  module.def("group_norm", [](const Value& x, const OptionalValue& scale, const OptionalValue& bias,
                              int64_t groups, double eps) {
    return nn::group_norm(x, groups, or_absent(scale), or_absent(bias), eps);
  });
  module.def("grouped_matmul", [](const Value& group_sizes, const Value& x, const Value& weights) {
    return nn::grouped_matmul(x, weights, group_sizes);
  });
  module.def("cross_entropy", [](const Value& labels, const Value& logits,
                                 std::optional<int64_t> ignore_index, std::string_view reduction) {
    return nn::cross_entropy(logits, labels, {ignore_index, parse_reduction(reduction)});
  });
  module.def("dropout", nn::dropout);
  module.def("conv", [](const Value& x, const Value& weights, const OptionalValue& bias,
                        const Shape& stride, const nn::Padding& padding, const Shape& dilation,
                        int64_t groups) {
    return nn::conv(x, weights, or_absent(bias), {stride, padding, dilation, groups});
  });
  module.def("conv_transpose", [](const Value& x, const Value& weights, const OptionalValue& bias,
                                  const Shape& stride, const nn::Padding& padding,
                                  const Shape& dilation, int64_t groups, const Shape& extra) {
    return nn::conv_transpose(x, weights, or_absent(bias), {stride, padding, dilation, groups},
                              extra);
  });
  module.def("max_pool", [](const Value& x, const Shape& window, const Shape& stride,
                            const nn::Padding& padding, const Shape& dilation) {
    return nn::max_pool(x, window, {stride, padding, dilation});
  });
  module.def("avg_pool", [](const Value& x, const Shape& window, const Shape& stride,
                            const nn::Padding& padding, const Shape& dilation, bool counts_pad) {
    return nn::avg_pool(x, window, {stride, padding, dilation}, counts_pad);
  });
}

Values listed(const nn::RecurrenceResult& result) { return {result.y, result.state}; }

void bind_recurrences(nb::module_& module) {
  module.def("selective_scan", [](const OptionalValue& resets, const Value& x, const Value& delta,
                                  const Value& a, const Value& b, const Value& c,
                                  const OptionalValue& state) {
    return listed(nn::selective_scan(x, delta, a, b, c, {or_absent(state), or_absent(resets)}));
  });
  module.def("causal_conv", [](const OptionalValue& resets, const Value& x, const Value& weights,
                               const OptionalValue& bias, const OptionalValue& state) {
    return listed(
        nn::causal_conv(x, weights, or_absent(bias), {or_absent(state), or_absent(resets)}));
  });
  module.def("gated_delta_rule", [](const OptionalValue& resets, const Value& q, const Value& k,
                                    const Value& v, const Value& log_decay, const Value& beta,
                                    const OptionalValue& state, std::optional<double> scale) {
    return listed(nn::gated_delta_rule(q, k, v, log_decay, beta,
                                       {or_absent(state), or_absent(resets)}, scale));
  });
  module.def("mamba_block", [](const OptionalValue& resets, const Value& x,
                               const std::vector<OptionalValue>& state,
                               const std::vector<OptionalValue>& weights) {
    const auto at = [&](std::size_t field) { return or_absent(weights.at(field)); };
    const auto [y, last] = nn::mamba_block(
        x, {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10)},
        {{or_absent(state.at(0)), or_absent(state.at(1))}, or_absent(resets)});
    return Values{y, last.conv, last.scan};
  });
}

void bind_random(nb::module_& module) {
  module.def("random_key", [](const Value& seed) { return random::key(seed); });
  module.def("random_split", random::split);
  module.def("random_fold_in",
             [](const Value& key, const Value& data) { return random::fold_in(key, data); });
  module.def("random_bits", [](const Value& key, const Shape& shape, std::string_view dtype) {
    return random::bits(key, shape, parse_dtype(dtype));
  });
  module.def("random_uniform", [](const Value& key, nb::handle low, nb::handle high,
                                  const Shape& shape, std::string_view dtype) {
    return random::uniform(key, shape, parse_dtype(dtype), to_operand(low), to_operand(high));
  });
  module.def("random_normal", [](const Value& key, const Shape& shape, std::string_view dtype) {
    return random::normal(key, shape, parse_dtype(dtype));
  });
  module.def("random_bernoulli", [](const Value& key, const Value& chance, const Shape& shape) {
    return random::bernoulli(key, chance, shape);
  });
  module.def("random_randint", [](const Value& key, nb::handle low, nb::handle high,
                                  const Shape& shape, std::string_view dtype) {
    return random::randint(key, shape, to_operand(low), to_operand(high), parse_dtype(dtype));
  });
  module.def("random_categorical", random::categorical);
  module.def("random_permutation", random::permutation);
}

/// The package evaluates schedules itself, and passes the rate of the step being traced.
optim::Schedule rate_of(const OptionalValue& rate) {
  if (!rate) return 0.0;
  return [value = *rate](const Value& /*count*/) { return value; };
}

void bind_optimizers(nb::module_& module) {
  using optim::Optimizer;
  nb::class_<Optimizer>(module, "Optimizer")
      .def("init", [](const Optimizer& self, const Values& params) { return self.init(params); })
      .def("update", [](const Optimizer& self, const Values& gradients, const Values& state,
                        const Values& params) {
        optim::Update update = self.update(gradients, state, params);
        return std::pair(std::move(update.updates), std::move(update.state));
      });
  // The package runs the inner optimiser, which may be any pair of functions.
  nb::class_<optim::LossScaled>(module, "LossScale")
      .def("init",
           [](const optim::LossScaled& self, const Values& params) { return self.init(params); })
      .def("update",
           [](const optim::LossScaled& self, const Values& gradients, const Values& state) {
             optim::Update update = self.update(gradients, state);
             return std::pair(std::move(update.updates), std::move(update.state));
           });
  module.def("loss_scale", [](double initial_scale, double factor, int64_t growth_interval) {
    return optim::LossScaled(optim::chain({}), {initial_scale, factor, growth_interval});
  });
  module.def("apply_updates", optim::apply_updates);
  module.def("global_norm", optim::global_norm);
  module.def("clip_gradients", optim::clip);
  module.def("clip_by_global_norm", optim::clip_by_global_norm);
  module.def("sgd", [](const OptionalValue& rate, double momentum, bool nesterov) {
    return optim::sgd(rate_of(rate), {momentum, nesterov});
  });
  module.def("adam", [](const OptionalValue& rate, double b1, double b2, double eps) {
    return optim::adam(rate_of(rate), {b1, b2, eps});
  });
  module.def("adamw",
             [](const OptionalValue& rate, double b1, double b2, double eps, double weight_decay) {
               return optim::adamw(rate_of(rate), weight_decay, {b1, b2, eps});
             });
  module.def("lion", [](const OptionalValue& rate, double b1, double b2, double weight_decay) {
    return optim::lion(rate_of(rate), {b1, b2, weight_decay});
  });
  module.def("muon", [](const OptionalValue& rate, double beta, bool nesterov, int64_t ns_steps,
                        double weight_decay, double b1, double b2, double eps) {
    return optim::muon(rate_of(rate), {beta, nesterov, ns_steps, weight_decay, {b1, b2, eps}});
  });

  nb::class_<optim::Schedule>(module, "Schedule").def("__call__", &optim::Schedule::operator());
  module.def("linear_schedule", optim::linear_schedule);
  module.def("exponential_decay", optim::exponential_decay);
  module.def("cosine_decay_schedule", optim::cosine_decay_schedule);
  module.def("warmup_cosine_decay_schedule", optim::warmup_cosine_decay_schedule);
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_layers(module);
  bind_recurrences(module);
  bind_random(module);
  bind_optimizers(module);
}

}  // namespace adjoin::python
