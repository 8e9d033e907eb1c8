// The plans for work on parameters that living programs have. Each length of a model asks for the
// same ones, dozens of them.
#pragma once

#include <memory>
#include <string>

#include "adjoin/graph.hpp"
#include "exec/runtime.hpp"

namespace adjoin::compiler {

struct KnownPlan {
  Graph graph;
  /// Stands for the back end. Whoever holds the plan keeps it alive.
  const exec::Runtime* runtime = nullptr;
  exec::Plan plan;
  /// See `Preparation::recipe`.
  std::string recipe;
};

// Both are thread-safe.

/// That of a graph with the same nodes and labels, or null.
std::shared_ptr<const KnownPlan> find_plan(const Graph& graph, const exec::Runtime& runtime);
/// It can be found while anyone holds it.
void remember(const std::shared_ptr<const KnownPlan>& known);

}  // namespace adjoin::compiler
