// How a graph spells half-precision storage. Arithmetic stays f32: a value that is stored as f16 or
// bf16 is `convert(convert(x, half), f32)`. Fusion keeps the inner value in memory, and an anchor
// reads it through the outer conversion, so its kernel must widen what it loads.
#pragma once

#include "ir/graph.hpp"

namespace adjoin::compiler {

/// Whether the node converts f16 or bf16 to f32.
bool is_widening(const Graph& graph, const ir::Node& node);
/// Whether the node converts f32 to f16 or bf16.
bool is_narrowing(const Graph& graph, const ir::Node& node);

/// If `value` is a widened half, or views of one: the same elements as halves. Otherwise no value.
/// A back end that lays an operand out should lay this out, and widen the result.
Value as_stored(const Value& value);

/// Elementwise: the f32 operand itself. A run fails where it is finite, but infinite as `half`.
const ir::OpDef& range_check(DType half);
bool is_range_check(const ir::OpDef* op);

}  // namespace adjoin::compiler
