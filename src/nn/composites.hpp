// The composites that passes and back ends refer to by name, with their contracts.
#pragma once

#include <span>

#include "ir/op.hpp"

namespace adjoin::nn {

/// Every composite: the table that drives the tests.
std::span<const ir::OpDef* const> composites();

/// Attribute: `axis`, which is not empty.
extern const ir::OpDef kSoftmax;

/// (q, k, v, then bias if `has_bias`, then mask if `has_mask`). q is [batch, heads, queries,
/// width], k is [batch, heads, keys, width], v is [batch, heads, keys, value width]; bias and mask
/// are [batch, heads, queries, keys]. The score is `(q · k) * scale + bias`. Query i attends to the
/// unmasked keys from `i - before` to `i + after`; `before` is at most `queries` and `after` at
/// most `keys`, which mean no limit. A row of scores that are all minus infinity gives zeros.
/// k and v may have fewer heads, a divisor of q's: head h then reads their head h / group.
///
/// If `has_offset`, a last operand, i32 [batch, 1, 1, 1] within [0, keys], is added to i, and it is
/// a `before` of `queries + keys` that means no limit. The derivatives never have an offset.
extern const ir::OpDef kAttention;

/// (the operands of kAttention, then the cotangent of its result), with its attributes. Gives
/// [batch, heads, elements]: for each head of q, the cotangents of q, k and v, flat and end to end.
extern const ir::OpDef kAttentionGradient;

}  // namespace adjoin::nn
