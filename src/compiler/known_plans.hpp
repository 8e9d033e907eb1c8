// The plans for work on parameters that living programs have. Each length of a model asks for the
// same ones, dozens of them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "adjoin/graph.hpp"
#include "compiler/passes/hoist.hpp"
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

/// Gives each stage the graph of the first with the same nodes and labels, as a model's layers
/// have. Returns the positions of those first ones.
std::vector<std::size_t> share_graphs(std::span<Stage> stages);

// Both are thread-safe.

/// That of a graph with the same nodes and labels, or null.
std::shared_ptr<const KnownPlan> find_plan(const Graph& graph, const exec::Runtime& runtime);
/// It can be found while anyone holds it.
void remember(const std::shared_ptr<const KnownPlan>& known);

}  // namespace adjoin::compiler
