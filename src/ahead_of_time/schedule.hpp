// From a graph to a plan of kernel IR for another machine, and to the weights that it reads.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "adjoin/compile_options.hpp"
#include "adjoin/graph.hpp"
#include "backends/cpu/target.hpp"
#include "exec/plan.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::aot {

struct ScheduledPlan {
  /// Its steps are kernels and control flow, and nothing else.
  exec::Plan plan;
  /// A value for each of the plan's parameters, packed for the target.
  std::vector<Array> params = {};
};

/// Does the work on parameters alone here and now. Throws an UnsupportedError that names each step
/// of a run that calls the host.
ScheduledPlan schedule(const Graph& graph, const NamedArrays& params, const cpu::Target& target,
                       CompileOptions options);

/// That of a step of a ScheduledPlan, or null for control flow.
const kernel::Kernel* kernel_of(const exec::Step& step);

}  // namespace adjoin::aot
