// The GPU schedules for the anchors of compiler/sparse_rows.hpp.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// A team of neighbouring threads shares each row, and is as large as an average row warrants.
void emit_sparse(kernel::Builder& builder, const compiler::Fusion& fusion, const Target& target);

}  // namespace adjoin::gpu
