// A convolution's product has its channels last, and a transpose gives them their place in the
// result. This pass moves that transpose down through the work that follows, until the next
// convolution's opposite transpose cancels it. So a network keeps its channels last in memory from
// its first layer to its last. No result changes, except by the order of a reduction's terms.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// `graph` must be expanded.
Graph keep_channels_last(const Graph& graph);

}  // namespace adjoin::compiler
