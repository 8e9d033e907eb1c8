// Building one graph from another: the loop that every transform and pass shares.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.hpp"

namespace adjoin::ir {

/// What to put in place of a node's results; nothing means a copy of the node.
using Replacement = std::optional<std::vector<Value>>;

/// `call` is node `id` of the source graph, with its operands already in the new graph.
using Rule = std::function<Replacement(const Graph& target, NodeId id, const Call& call)>;

/// A graph with the name, inputs, parameters and captures of `source`, in which each live node
/// other than those leaves is replaced as `rule` says. New nodes take the replaced node's tags.
Graph rewrite(const Graph& source, const Rule& rule);

/// The first half of `rewrite`: a graph with the name and leaves of `source`, and nothing else.
/// `types`, unless empty, has one for each leaf, which the inputs and parameters take.
Graph with_leaves_of(const Graph& source, std::span<const TensorType> types = {});

/// The second half: adds the live nodes of `source` to `target` as `rule` says, and returns the
/// outputs. `leaves` stand for `leaves_of(source)`. A leaf or a replacement may be a null value
/// if `rule` replaces all its users. An empty `rule` copies every node.
std::vector<Value> replay(const Graph& target, const Graph& source, std::span<const Value> leaves,
                          const Rule& rule);

/// `call`'s decomposition, its nodes tagged as parts of the composite. It may hold composites.
std::vector<Value> decompose(const Call& call);

/// The decomposition of node `id` as a graph of its own, with an input for each operand.
Graph decomposition_of(const Graph& graph, NodeId id);

}  // namespace adjoin::ir
