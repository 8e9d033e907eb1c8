// A graph's order may leave the last use of a large value until long after it could have run. A
// training step is the usual case: each weight's gradient is fused with its update, which comes
// after the whole backward pass. Meanwhile the operands hold memory and fall out of the caches.
#pragma once

#include <span>

#include "compiler/steps.hpp"

namespace adjoin::compiler {

/// Runs each step that leaves much less in temporaries than it reads from them as soon as it can,
/// unless that raises the peak of memory in use. No step passes a callback or control flow.
void free_early(StepList& list, std::span<const exec::Donation> donations);

}  // namespace adjoin::compiler
