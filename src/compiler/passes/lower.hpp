// Writes out each group of a fused graph as a region over the buffers that it reads and writes.
#pragma once

#include "compiler/groups.hpp"
#include "compiler/passes/dynamic_axes.hpp"
#include "compiler/steps.hpp"

namespace adjoin::compiler {

/// A value that is an output is written straight to it. Other outputs, such as an input that is
/// passed through, are copied at the end.
StepList lower(const Graph& graph, const Grouping& grouping, const FixedSpans& spans = {});

}  // namespace adjoin::compiler
