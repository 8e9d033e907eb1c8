#pragma once

#include "ir/graph.hpp"

namespace adjoin::ir {

/// Whether `holds` is true of any node, live or not. It does not look into bodies.
template <class Predicate>
bool has_node(const Graph& graph, const Predicate& holds) {
  for (NodeId id = 0; id < node_count(graph); ++id) {
    if (holds(node_at(graph, id))) return true;
  }
  return false;
}

}  // namespace adjoin::ir
