// Reverse mode's second half. A graph that is linear in some of its leaves splits into a known
// part, which does not depend on them and runs forward, and a linear part, which runs backward.
#pragma once

#include <span>
#include <vector>

#include "adjoin/graph.hpp"

namespace adjoin::transforms {

/// A null cotangent is a symbolic zero.
struct Transposed {
  /// Null for the outputs of the linear part.
  std::vector<Value> known_outputs;
  /// Null for the known leaves.
  std::vector<Value> leaf_cotangents;
};

/// Adds the known part of `source`, and the transpose of its linear part, to `target`. `leaves`
/// stand for `ir::leaves_of(source)`, with null for the linear ones. There is a cotangent for each
/// output. Throws UnsupportedError if an operation of the linear part has no rule.
Transposed transpose(const Graph& target, const Graph& source, std::span<const Value> leaves,
                     std::span<const Value> cotangents);

}  // namespace adjoin::transforms
