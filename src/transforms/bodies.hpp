// Transforms of a body: a graph that a node holds as an attribute, such as a loop's. A body is
// closed: it has no enclosing graph, and inputs are its only leaves. (A subgraph keeps its parent
// alive, so a node of the parent that held it would never be freed.)
//
// Each transform takes a flag for each input and reports one for each output. `at_least` is empty,
// or marks outputs to be flagged in any case, as a loop needs for its carries to reach a fixed
// point.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "adjoin/graph.hpp"
#include "transforms/forward.hpp"

namespace adjoin::transforms {

using Flags = std::vector<bool>;

/// Adds an input named after its position.
Value add_body_input(Graph& body, const TensorType& type);

/// Adds an input for each of `body`'s, then one for the tangent of each that is flagged. Those
/// beyond the last flag have none.
Duals add_dual_inputs(Graph& target, const Graph& body, const Flags& has_tangent);

/// `graph` as a body, whose inputs stand for `ir::leaves_of(graph)`: its captures come last.
Graph close(const Graph& graph);

struct FlaggedBody {
  Graph body;
  /// One for each output of the original body.
  Flags outputs;
};

/// Inputs: the inputs, then the tangents of those flagged. Outputs: the outputs, then the tangents
/// of those flagged, which are the floats whose tangent is not a symbolic zero.
FlaggedBody jvp_of_body(const Graph& body, const Flags& has_tangent, const Flags& at_least = {});

/// Flagged inputs and outputs get a first axis of extent `size`.
FlaggedBody batch_of_body(const Graph& body, const Flags& is_batched, std::int64_t size,
                          const Flags& at_least = {});

struct SplitBody {
  /// Inputs: the known inputs. Outputs: the known outputs, then the residuals. It has the effects.
  Graph known;
  /// Inputs: the residuals, then the linear inputs. Outputs: the linear outputs.
  Graph linear;
  /// One for each output of the original body: whether `linear` gives it.
  Flags is_linear;
};

/// Separates what depends on the linear inputs from what does not. A residual may be an input of
/// `known` itself. Constants and their broadcasts are not residuals: `linear` makes its own.
SplitBody split_body(const Graph& body, const Flags& is_linear, const Flags& at_least = {});

/// For a body that is linear in the flagged inputs. Inputs: the other inputs, then the cotangents
/// of the outputs that `has_cotangent` marks. Outputs: the cotangents of the flagged inputs.
/// `at_least` and the reported flags are for each input: whether its cotangent is among the
/// outputs, which a symbolic zero is not.
FlaggedBody transpose_of_body(const Graph& body, const Flags& is_linear, const Flags& has_cotangent,
                              const Flags& at_least = {});

}  // namespace adjoin::transforms
