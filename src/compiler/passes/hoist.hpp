// Separates the work that depends on parameters and constants alone, such as packing a weight, so
// that it is done when they are set rather than in every run.
#pragma once

#include <vector>

#include "compiler/compile.hpp"
#include "compiler/passes/dynamic_axes.hpp"

namespace adjoin::compiler {

/// A graph whose parameters are arrays that the program holds.
struct Stage {
  Graph graph;
  std::vector<HeldIndex> sources;
};

struct Stages {
  /// Has the inputs, outputs and effects of the original.
  Stage run;
  /// Their outputs, in order, are held after the original's parameters. Work that shares nothing
  /// is kept apart, so that setting one weight redoes only what depends on it.
  std::vector<Stage> preparations;
};

/// Views and widenings of halves stay in the run, where they are free. So does work on scalars and
/// ranges alone, and elementwise work whose result would take far more memory than its sources. If
/// the graph may not run at all, work that could fail stays too. So does work with a dynamic axis,
/// whose results programs could not share.
Stages hoist(const Graph& graph, bool may_not_run = false, const FixedSpans& spans = {});

/// A stage whose outputs are `values`, which depend on the parameters of their graph alone.
Stage stage_computing(const std::vector<Value>& values);

/// The stages of a graph from which nothing is hoisted.
Stages without_hoisting(const Graph& graph);

}  // namespace adjoin::compiler
