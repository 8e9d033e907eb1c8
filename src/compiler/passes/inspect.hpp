// Questions about a graph that several passes ask.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace adjoin::compiler {

/// What `value` is a reshape of, or else `value`: the same elements in the same order.
Value without_reshapes(Value value);

/// For each node, how often live nodes and outputs use its results.
std::vector<int> use_counts(const Graph& graph);

}  // namespace adjoin::compiler
