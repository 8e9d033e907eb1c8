// Has a sparse product A x also add up xᵀ A x, where that is wanted. An epilogue cannot reduce, so
// the sum would otherwise read both vectors again.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

Graph fuse_quadratic_forms(const Graph& graph);

}  // namespace adjoin::compiler
