// The quick way to copy a node, for passes.
#pragma once

#include <span>

#include "ir/graph.hpp"

namespace adjoin::ir {

/// Adds the operation of `original` without running its shape rule. `operands` are values of
/// `target` itself, with the types of the original's. A leaf is left for the caller to list.
NodeId copy_into(const Graph& target, const Node& original, std::span<const Value> operands);

}  // namespace adjoin::ir
