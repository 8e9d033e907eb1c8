// How the CPU runs each fusion: everything about the back end that is not machine code or threads.
#pragma once

#include "backends/cpu/target.hpp"
#include "compiler/backend.hpp"

namespace adjoin::cpu {

// These answer the questions of compiler::Backend.
bool claims(const ir::Call& call);
Graph lay_out(const Graph& graph, const Target& target);
bool reads_in_place(const ir::OpDef& anchor, std::size_t operand,
                    const compiler::StridedView& view);
compiler::ReductionLimits reduction_limits();

/// Neighbouring tasks share data, and the kernel does not depend on the number of threads.
kernel::Kernel schedule(const compiler::Fusion& given, const Target& target);

}  // namespace adjoin::cpu
