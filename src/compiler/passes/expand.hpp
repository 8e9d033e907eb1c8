// Leaves only operations that the back end can run: primitives that fuse, and what it claims.
#pragma once

#include "adjoin/graph.hpp"
#include "compiler/backend.hpp"

namespace adjoin::compiler {

/// Afterwards:
/// - every composite and `dot` is one that `backend` claims; other products are multiplications
///   and sums;
/// - products, reductions, scatters and composites of halves compute in f32, between conversions;
/// - each reduction is over neighbouring axes, and over more than one element;
/// - only inputs, parameters, constants and `barrier` give empty values, and only outputs,
///   `barrier` and effects use them.
///
/// `keeps_products` leaves every `dot`, claimed or not, for a later call to expand.
Graph expand(const Graph& graph, const Backend& backend, bool keeps_products = false);

}  // namespace adjoin::compiler
