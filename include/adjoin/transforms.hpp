// Derivatives and batching as graph transforms. Each result is an ordinary graph that keeps the
// inputs, parameters and captures of the original, and can be transformed again. Added inputs come
// after the original ones; an added name that is taken gets a numeric suffix.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

/// An input or a parameter, by value or by name. One to differentiate in must hold floats.
using Variable = std::variant<Value, std::string>;

/// Adds an input `tangent_<name>` for each of `wrt`. Outputs: the outputs, then their tangents.
/// The tangent of an integer or boolean output is zeros.
ADJOIN_API Graph jvp(const Graph& graph, const std::vector<Variable>& wrt);

/// Differentiates the first output, the loss. Adds an input `d_output` of the loss's type, which
/// weights it. Outputs: the loss, any further outputs, then a gradient for each of `wrt`.
ADJOIN_API Graph grad_with_loss(const Graph& graph, const std::vector<Variable>& wrt);

/// As `grad_with_loss`, with the gradients as the only outputs.
ADJOIN_API Graph grad(const Graph& graph, const std::vector<Variable>& wrt);

/// The first output must be a scalar. Adds an input `tangent_<name>` for each of `wrt`: together,
/// the direction v. Outputs: the loss, the gradients, gradient·v, then the products H·v.
ADJOIN_API Graph hvp(const Graph& graph, const std::vector<Variable>& wrt);

/// Gives each of `inputs`, which may be of any dtype, a first axis of extent `size`, and computes
/// the graph for each position along it. Outputs: the outputs, each with that first axis.
ADJOIN_API Graph vmap(const Graph& graph, const std::vector<Variable>& inputs, std::int64_t size);

}  // namespace adjoin
