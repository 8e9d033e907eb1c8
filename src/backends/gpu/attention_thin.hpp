// Attention for few queries, as in decoding. Its time is that of reading the keys and the values,
// so a whole workgroup shares those of one query, and a long list of them is dealt to several.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "ir/op.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// A claimed nn::kAttention as two anchors, for its pieces and for their join. No value if it had
/// better stay whole.
Value attention_in_pieces(const ir::Call& call, const Target& target);

/// Whether the anchor is one of those two, or an attention with few queries.
bool is_thin_attention(const compiler::Fusion& fusion);

void emit_thin_attention(kernel::Builder& builder, const compiler::Fusion& fusion,
                         const Target& target);

}  // namespace adjoin::gpu
