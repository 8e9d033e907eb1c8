// Cuts long reductions into a tree of kernels. The tree depends on the shape alone, so the result
// has the same bits for any number of threads, and its error grows with the tree's depth.
#pragma once

#include "compiler/backend.hpp"
#include "compiler/steps.hpp"

namespace adjoin::compiler {

void split_reductions(StepList& list, const ReductionLimits& limits);

}  // namespace adjoin::compiler
