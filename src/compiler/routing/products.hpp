// Gives each half-precision product a route, or the operands for both routes.
#pragma once

#include <vector>

#include "compiler/passes/hoist.hpp"
#include "compiler/routing/weights.hpp"

namespace adjoin::compiler {

/// A `dot` whose route `explain` shows. Its attributes are `reason`; `is_wide`; `has_tiles`, which
/// is whether halves go to cooperative matrices; and `weights`. If there are any of those, they
/// decide the route, and two more operands are the first two before they were rounded.
extern const ir::OpDef kRoutedDot;

/// A graph that takes its judged weights as further parameters, and the work that makes those.
struct RoutedGraph {
  Graph graph;
  /// Their outputs, in order, are the further parameters.
  std::vector<Stage> preparations = {};
  RoutedWeights weights = {};
};

/// Whether the graph, or a body in it, has a product of halves that the back end routes.
bool has_routes(const Graph& graph, const Backend& backend);

/// For a whole program whose bodies are lowered, and whose roundings all still have range checks.
RoutedGraph route_products(const Graph& graph, const Backend& backend, const RoutingRules& rules);

/// `stages` are those of `routed.graph`. Makes them those of the original, with its `param_count`
/// parameters, and returns the weights as they are then held.
RoutedWeights add_preparations(Stages& stages, const RoutedGraph& routed, std::size_t param_count);

}  // namespace adjoin::compiler
