// A small step takes a GPU longer to start than to run, so neighbouring ones share a kernel.
#pragma once

#include <span>

#include "backends/gpu/target.hpp"
#include "compiler/steps.hpp"

namespace adjoin::gpu {

/// Makes a step that reduces a block product's rows its epilogue, one that computes a thin
/// product's small operand its prologue, and neighbouring elementwise steps that share no written
/// memory companions. Also lists each fusion's settled buffers.
void merge_steps(compiler::StepList& list, std::span<const exec::Donation> donations,
                 const Target& target);

}  // namespace adjoin::gpu
