// The compiler's entry point: from a graph to plans.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "adjoin/compile_options.hpp"
#include "adjoin/graph.hpp"
#include "compiler/backend.hpp"
#include "compiler/routing/weights.hpp"
#include "exec/plan.hpp"

namespace adjoin::compiler {

/// A program holds arrays between runs: the graph's parameters, then each preparation's outputs.
/// This is a position in that list.
using HeldIndex = std::size_t;

/// Work on parameters alone. Its plan has no inputs, and must run again when a source changes.
struct Preparation {
  exec::Plan plan;
  /// The held array that each of the plan's parameters is. Empty for work on constants alone.
  std::vector<HeldIndex> sources;
  /// Where the plan's first output is held; the others follow it.
  HeldIndex first_result = 0;
  /// Preparations with equal recipes make the same of the same sources, in any program. Empty if
  /// that is not known.
  std::string recipe = {};
  /// Lets later compilations find the plan: see compiler/known_plans.hpp.
  std::shared_ptr<const void> known = nullptr;
};

struct Compilation {
  /// Has the graph's inputs and outputs.
  exec::Plan plan;
  /// The held array that each of the plan's parameters is.
  std::vector<HeldIndex> sources;
  /// One may read the results of later ones, so they run from the last to the first.
  std::vector<Preparation> preparations;
  std::size_t held_count = 0;
  /// For `explain`; empty if nothing is rounded.
  std::string precision = {};
  /// Any of the plans may have steps that these decide: see `with_routes`.
  RoutedWeights weights = {};
};

/// Throws GraphError if `graph` has captures, or neither outputs nor effects.
Compilation compile(const Graph& graph, Backend& backend, const CompileOptions& options);

}  // namespace adjoin::compiler
