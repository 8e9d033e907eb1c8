// Exporters spell layer norms, GELU, softmax and attention out of small operations. This pass finds
// them again, so that imported models get the composites' derivative rules and tuned kernels.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// Results change only by rounding, with one exception: a query whose scores are all minus infinity
/// gives zeros, as `nn::attention` does, where the small operations give NaN.
Graph raise_composites(const Graph& graph);

}  // namespace adjoin::compiler
