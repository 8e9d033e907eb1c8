// Several passes of a Fourier transform in one kernel, through shared memory.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// Consecutive signal::kButterflies. The operands are the first one's x, and then the twiddles of
/// each that has any. Attributes: `sign`, the `radices` in order, and the last one's `groups`.
extern const ir::OpDef kJoinedPasses;

/// If `call` is a pass of butterflies that fits in one kernel with those before it, their
/// kJoinedPasses. Otherwise a null value.
Value with_earlier_passes(const ir::Call& call, const Target& target);

void emit_joined_passes(kernel::Builder& builder, const compiler::Fusion& fusion,
                        const Target& target);

}  // namespace adjoin::gpu
