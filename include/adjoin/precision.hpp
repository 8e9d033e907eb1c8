// Keeping chosen work in f32 when a graph is compiled at half precision.
#pragma once

#include "adjoin/export.hpp"
#include "adjoin/functions.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

/// The result of the one operation that gives `value`, with neither its operands nor its result
/// rounded at any precision. Reshapes, transposes and slices do not count as that operation.
/// Its derivatives and its batched forms are pinned too.
ADJOIN_API Value pin_f32(const Value& value);

/// `function`, with every operation in it pinned.
ADJOIN_API Function pin_f32(Function function);

}  // namespace adjoin
