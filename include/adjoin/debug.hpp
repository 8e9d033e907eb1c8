// Looking at a graph, and calling back to the host from one.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

/// What `function` returns for host copies of `operands`, of which there must be at least one. The
/// arrays must have the types in `results`. The function must have no effect, since a call may be
/// dropped, or made once for all runs. It has no derivative, and `vmap` calls it for each element.
ADJOIN_API std::vector<Value> pure_callback(
    std::function<std::vector<Array>(std::span<const Array>)> function,
    const std::vector<TensorType>& results, const std::vector<Value>& operands);

/// The nodes that the outputs and effects depend on, in the DOT language of Graphviz.
ADJOIN_API std::string to_graphviz(const Graph& graph);

}  // namespace adjoin
