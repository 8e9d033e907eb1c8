#include "session/explain.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "base/integers.hpp"
#include "compiler/routing/steps.hpp"
#include "exec/control_flow.hpp"
#include "exec/executable_of.hpp"
#include "session/parameters.hpp"

namespace adjoin::session {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string list_steps(const exec::Plan& plan, const exec::Runtime& runtime,
                       std::size_t indent = 0) {
  std::string text;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const std::string place = place_of(plan.steps[i], runtime);
    text += fmt::format("{:{}}  [{}] {}\n", i + 1, indent + 5, place, plan.steps[i].description);
    const exec::ControlFlow* const control = exec::control_flow_of(plan.steps[i]);
    if (control == nullptr) continue;
    for (const exec::Plan& body : control->plans) {
      const char* const branch = &body == &control->plans.front() ? "if false" : "if true";
      text += fmt::format("{:{}}{}:\n", "", indent + 7,
                          control->plans.size() == 1 ? "in each step" : branch);
      text += list_steps(body, runtime, indent + 7);
    }
  }
  return text;
}

}  // namespace

compiler::Compilation as_routed(compiler::Compilation compilation,
                                const compiler::Verdicts& verdicts) {
  std::vector<bool> is_absent(compilation.held_count);
  for (const auto& [half, weight] : compilation.weights.judged) {
    is_absent[half + 1] = !verdicts[weight.number].is_wide;
  }
  for (const auto& [result, weights] : compilation.weights.joined) {
    is_absent[result] = !compiler::is_any_wide(weights, verdicts);
  }
  const auto route = [&](exec::Plan& plan, const std::vector<compiler::HeldIndex>& sources) {
    if (auto routed = compiler::with_routes(plan, verdicts)) plan = *std::move(routed);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (is_absent[sources[i]]) plan.params[i].shape = {0};
    }
  };
  route(compilation.plan, compilation.sources);
  for (compiler::Preparation& preparation : compilation.preparations) {
    route(preparation.plan, preparation.sources);
    if (is_absent[preparation.first_result]) preparation.plan.steps.clear();
  }
  return compilation;
}

std::string place_of(const exec::Step& step, const exec::Runtime& runtime) {
  const std::string device = to_string(runtime.device());
  if (const auto* call = std::get_if<exec::HostCall>(&step.action)) {
    if (call->is_stand_in) return "host, for lack of a kernel on " + device;
    return call->kernel ? device + " custom kernel" : "host callback";
  }
  if (const exec::ControlFlow* const control = exec::control_flow_of(step)) {
    const bool stays = runtime.stays_on_device(*control);
    return device + " control flow, " + (stays ? "on the device" : "driven by the host");
  }
  return device + " " + exec::executable_of(step)->describe();
}

ProgramStatistics count_steps(const compiler::Compilation& compilation) {
  std::unordered_set<const exec::Executable*> kernels;
  int64_t steps = 0;
  for (const exec::Plan* plan : exec::plans_within(compilation.plan)) {
    steps += std::ssize(plan->steps);
    for (const exec::Step& step : plan->steps) kernels.insert(exec::executable_of(step));
  }
  kernels.erase(nullptr);
  ProgramStatistics statistics{.steps = steps,
                               .kernels = std::ssize(kernels),
                               .workspace_bytes = exec::workspace_bytes(compilation.plan)};
  for (const compiler::Preparation& preparation : compilation.preparations) {
    if (!preparation.sources.empty())
      statistics.parameter_steps += std::ssize(preparation.plan.steps);
  }

  const std::vector<bool> is_kept = kept_arrays(compilation);
  std::vector<int64_t> held_bytes(is_kept.size());
  const auto note_sources = [&](const exec::Plan& plan, const auto& sources) {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (is_kept[sources[i]]) held_bytes[sources[i]] = size_bytes(plan.params[i]);
    }
  };
  note_sources(compilation.plan, compilation.sources);
  for (const compiler::Preparation& preparation : compilation.preparations) {
    note_sources(preparation.plan, preparation.sources);
  }
  for (const int64_t bytes : held_bytes) {
    statistics.parameter_bytes = saturated_sum(statistics.parameter_bytes, bytes);
  }
  return statistics;
}

std::string explain(std::string_view name, const exec::Runtime& runtime,
                    const compiler::Compilation& compilation, std::span<const Port> params) {
  const ProgramStatistics statistics = count_steps(compilation);
  std::string text = fmt::format("program \"{}\" on {}: {}, {}, {} of workspace\n", name,
                                 to_string(runtime.device()), counted(statistics.steps, "step"),
                                 counted(statistics.kernels, "kernel"),
                                 counted(statistics.workspace_bytes, "byte"));
  if (!compilation.precision.empty()) {
    text += fmt::format("precision: {}; {} of parameters\n", compilation.precision,
                        counted(statistics.parameter_bytes, "byte"));
  }
  text += "in each run:\n" + list_steps(compilation.plan, runtime);
  for (const compiler::Preparation& preparation : compilation.preparations) {
    if (preparation.plan.steps.empty()) continue;
    const std::string sources = names_of_sources(compilation, preparation, params);
    text += sources.empty() ? "once, in compile:\n" : fmt::format("in set_param of {}:\n", sources);
    text += list_steps(preparation.plan, runtime);
  }
  return text;
}

int64_t bytes_for_one_run(const compiler::Compilation& compilation, std::span<const Value> params) {
  int64_t total = exec::workspace_bytes(compilation.plan);
  const auto add = [&](const TensorType& type) { total = saturated_sum(total, size_bytes(type)); };
  const auto add_plan = [&](const exec::Plan& plan) {
    for (const exec::Plan* each : exec::plans_within(plan)) {
      for (const Array& constant : each->constants) add(constant.type());
    }
    for (const TensorType& output : plan.outputs) add(output);
  };
  for (const Value& param : params) add(param.type());
  add_plan(compilation.plan);
  for (const compiler::Preparation& preparation : compilation.preparations)
    add_plan(preparation.plan);
  return total;
}

}  // namespace adjoin::session
