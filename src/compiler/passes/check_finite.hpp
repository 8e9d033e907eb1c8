// Makes a graph report where NaN and infinity first arise.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// Follows each operation with a callback, which throws FloatingPointError if a result holds NaN
/// and no operand does, or holds infinity and every operand is finite. So a mask's infinities pass.
/// An input or a parameter that holds NaN is reported too.
Graph with_finite_checks(const Graph& graph);

}  // namespace adjoin::compiler
