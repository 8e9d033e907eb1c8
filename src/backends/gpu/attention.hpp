// The GPU schedule of nn::kAttention.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// Whether the dtype is f32 or f64, and some tile of these widths fits in shared memory.
bool attention_fits(const TensorType& queries, const TensorType& values, const Target& target);

/// A workgroup takes a tile of one head's queries and walks the keys a tile at a time. It keeps a
/// running maximum and sum for each query, so no more than a tile of scores ever exists.
void emit_attention(kernel::Builder& builder, const compiler::Fusion& fusion, const Target& target);

}  // namespace adjoin::gpu
