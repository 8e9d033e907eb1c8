// Products of one matrix with several weights, such as attention's Q, K and V, become one wider
// product. The weights are joined in `set_param`, so a run has fewer and larger steps.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// If every merged product is then added to a bias of parameters, the biases are joined too, so
/// that the addition stays one epilogue.
Graph merge_products(const Graph& graph);

}  // namespace adjoin::compiler
