// A whole loop or `cond` as one kernel, for bodies so small that starting their kernels one by one
// would take longer than their work.
#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::cpu {

/// The kernel's arguments are the node's operands and then its results. There is none if a body is
/// too large, or holds work that needs a schedule of its own or the host.
std::optional<kernel::Kernel> schedule_control(const ir::Node& node);

}  // namespace adjoin::cpu
