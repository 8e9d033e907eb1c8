// Algebraic rules and constant folding. No rule changes a result, NaN, infinity and the sign of
// zero included, nor undoes what `expand` promises.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// Also moves broadcasts after the elementwise work on them, and leaves a constant whose elements
/// are all equal as a broadcast of one element, which fusion turns into an immediate.
Graph simplify(const Graph& graph);

}  // namespace adjoin::compiler
