// Products of one matrix with several weights, such as attention's Q, K and V, become one wider
// product. The weights are joined in `set_param`, so a run has fewer and larger steps.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// Biases of parameters that are added to the products are joined too, so that the addition stays
/// one epilogue. Expects a simplified graph.
Graph merge_products(const Graph& graph);

}  // namespace adjoin::compiler
