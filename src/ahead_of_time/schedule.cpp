#include "ahead_of_time/schedule.hpp"

#include <set>
#include <utility>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/jit.hpp"
#include "base/fail.hpp"
#include "compiler/compile.hpp"
#include "exec/available_threads.hpp"
#include "exec/control_flow.hpp"
#include "exec/executable_of.hpp"
#include "session/parameters.hpp"
#include "session/ports.hpp"

namespace adjoin::aot {
namespace {

using Executables = std::vector<std::shared_ptr<const exec::Executable>>;

struct ScheduledKernel final : exec::Executable {
  explicit ScheduledKernel(kernel::Kernel scheduled) : kernel(std::move(scheduled)) {}
  std::string describe() const override { return "kernel"; }

  kernel::Kernel kernel;
};

Executables keep(std::span<const kernel::Kernel> kernels) {
  Executables kept;
  for (const kernel::Kernel& kernel : kernels) {
    kept.push_back(std::make_shared<ScheduledKernel>(kernel));
  }
  return kept;
}

void refuse_host_calls(const exec::Plan& plan) {
  std::set<std::string> descriptions;
  for (const exec::Plan* const part : exec::plans_within(plan)) {
    for (const exec::Step& step : part->steps) {
      if (exec::control_flow_of(step) != nullptr || kernel_of(step) != nullptr) continue;
      descriptions.insert(step.description);
    }
  }
  if (descriptions.empty()) return;
  std::string list;
  for (const std::string& description : descriptions) {
    list.append(list.empty() ? "" : "; ").append(description);
  }
  if (descriptions.contains("callback")) {
    list +=
        ". A callback may also be that of check_finite, or the warning of an iterative solve that "
        "is differentiated or whose info is not asked for";
  }
  if (list.find("csr_check") != std::string::npos) {
    list += ". A sparse pattern is checked by the library, so capture it rather than pass it";
  }
  fail<UnsupportedError>(
      "compile: these steps need the Adjoin library, and cannot be compiled ahead of time: {}",
      list);
}

/// Lists the steps that are kernels, with those of nested plans, which it first makes its own.
void find_kernel_steps(exec::Plan& plan, std::vector<exec::Step*>& steps) {
  for (exec::Step& step : plan.steps) {
    if (const exec::ControlFlow* const control = exec::control_flow_of(step)) {
      auto own = std::make_shared<exec::ControlFlow>(*control);
      for (exec::Plan& body : own->plans) find_kernel_steps(body, steps);
      step.action = std::move(own);
    } else if (kernel_of(step) != nullptr) {
      steps.push_back(&step);
    }
  }
}

/// Kernel IR means the same on every processor, so the host's code packs as the target's would.
void compile_for_host(std::vector<compiler::Preparation>& preparations, int threads) {
  std::vector<exec::Step*> steps;
  for (compiler::Preparation& preparation : preparations) {
    find_kernel_steps(preparation.plan, steps);
    // The host's own schedules may round differently, so no results are shared with programs.
    preparation.recipe.clear();
  }
  std::vector<kernel::Kernel> kernels;
  for (const exec::Step* step : steps) kernels.push_back(*kernel_of(*step));
  const Executables compiled =
      cpu::compile_kernels(kernels, cpu::host_target(), DiskCache::from_environment(), threads);
  for (std::size_t i = 0; i < steps.size(); ++i) steps[i]->action = compiled[i];
}

std::vector<session::Parameters::Change> checked_values(const Graph& graph,
                                                        const session::Ports& ports,
                                                        const NamedArrays& params) {
  const session::Ports inputs("input", graph.inputs());
  std::vector<session::Parameters::Change> values;
  for (const auto& [name, value] : params) {
    const std::size_t position = ports.position("compile", name, inputs);
    ports.check("compile", position, value);
    values.push_back({position, value});
  }
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!params.contains(ports.list()[i].name)) missing.push_back(i);
  }
  if (!missing.empty()) ports.fail_missing("compile", missing);
  return values;
}

}  // namespace

ScheduledPlan schedule(const Graph& graph, const NamedArrays& params, const cpu::Target& target,
                       CompileOptions options) {
  const session::Ports ports("parameter", graph.params());
  const std::vector<session::Parameters::Change> values = checked_values(graph, ports, params);
  options.dynamic_axes.clear();
  options.precision = options.precision.value_or(Precision::F32);
  options.policy = options.policy.value_or(PrecisionPolicy());
  const int threads = exec::available_threads();
  const std::shared_ptr<compiler::Backend> backend = cpu::open_backend(threads, target, keep);
  compiler::Compilation compilation = compiler::compile(graph, *backend, options);
  refuse_host_calls(compilation.plan);

  compile_for_host(compilation.preparations, threads);
  session::Parameters parameters(compilation, ports.list(), *backend->runtime());
  parameters.set("compile", values);
  const auto snapshot = parameters.snapshot();
  ScheduledPlan scheduled{compilation.plan};
  for (const compiler::HeldIndex source : compilation.sources) {
    scheduled.params.push_back(*snapshot->held[source]);
  }
  return scheduled;
}

const kernel::Kernel* kernel_of(const exec::Step& step) {
  const auto* const scheduled = exec::executable_of<ScheduledKernel>(step);
  return scheduled == nullptr ? nullptr : &scheduled->kernel;
}

}  // namespace adjoin::aot
