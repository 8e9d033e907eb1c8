// Reverse mode's second half. A graph that is linear in some of its leaves splits into a known
// part, which does not depend on them and runs forward, and a linear part, which runs backward.
#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "ir/graph.hpp"

namespace adjoin::transforms {

/// Throws UnsupportedError unless a node of `op` may join the linear part. A linear effect, such as
/// a collective, gives way to its transpose. A callback has none, so it would be lost.
void require_deferrable(const ir::OpDef& op, const Graph& target);

/// Which values of a graph depend on its linear leaves. The graph may grow meanwhile.
class Dependence {
 public:
  /// There is a flag for each of `ir::leaves_of(graph)`.
  Dependence(Graph graph, const std::vector<bool>& is_linear);

  bool is_linear(const Value& value);

 private:
  Graph graph_;
  std::unordered_set<ir::NodeId> linear_leaves_;
  std::vector<bool> is_linear_;
};

/// `source` with the `split` rules applied, so that each node is wholly known or wholly linear.
Graph separate(const Graph& source, const std::vector<bool>& is_linear);

/// A null cotangent is a symbolic zero.
struct Transposed {
  /// Null for the outputs of the linear part.
  std::vector<Value> known_outputs;
  /// Null for the known leaves.
  std::vector<Value> leaf_cotangents;
};

/// Adds the known part of `graph`, and the transpose of its linear part, to `target`. `leaves`
/// stand for `ir::leaves_of(graph)`, with null for the linear ones. There is a cotangent for each
/// output. Throws UnsupportedError if an operation of the linear part has no rule.
Transposed transpose(const Graph& target, const Graph& graph, std::span<const Value> leaves,
                     std::span<const Value> cotangents);

}  // namespace adjoin::transforms
