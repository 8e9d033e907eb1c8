// Moves work on single numbers into an earlier step that ends with one, such as the last step of a
// sum. Fusion leaves such work apart when large steps lie between the two, as they do around the
// counters and tests of a loop, and on a GPU every step costs microseconds.
#pragma once

#include "compiler/steps.hpp"

namespace adjoin::compiler {

/// No step moves past a callback or control flow. It must run before `donate`.
void merge_scalar_steps(StepList& list);

}  // namespace adjoin::compiler
