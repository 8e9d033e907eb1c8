// How a GPU runs each fusion, whatever its language and driver.
#pragma once

#include "backends/gpu/product.hpp"
#include "backends/gpu/target.hpp"
#include "compiler/backend.hpp"

namespace adjoin::gpu {

/// Whether `schedule` takes this call as an anchor. If so, it reads operands of any strides and
/// fuses an epilogue.
bool claims(const ir::Call& call, const Target& target);

/// Cuts each claimed operation that takes several kernels into its parts.
Graph lay_out(const Graph& graph, const Target& target);

compiler::ReductionLimits reduction_limits();

/// The kernel uses no atomics, and its order of operations depends on the fusion and the target
/// alone, so it gives the same bits on every run.
kernel::Kernel schedule(const compiler::Fusion& fusion, const Target& target);

/// For a fusion whose anchor is `dot`, which `schedule` gives its `exact_route`.
kernel::Kernel schedule_product(const compiler::Fusion& fusion, ProductRoute route,
                                const Target& target);

}  // namespace adjoin::gpu
