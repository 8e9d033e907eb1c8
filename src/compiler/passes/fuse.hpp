// Fusion, for every back end. The graph is walked from its outputs back. Each node learns at which
// positions of which kernels its value is wanted, and is then computed there, or written to memory
// as a further result of such a kernel, or made the root of a new one. The choice rests on how
// often elements would be computed, never on a pattern of operations.
#pragma once

#include "compiler/backend.hpp"
#include "compiler/groups.hpp"

namespace adjoin::compiler {

/// `graph` must keep the promises of `expand`. Unless `merges`, each node has a group to itself.
Grouping fuse(const Graph& graph, const Backend& backend, bool merges);

}  // namespace adjoin::compiler
