// What a Graph is a handle to. Only this folder includes it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/hash_index.hpp"
#include "ir/graph.hpp"

namespace adjoin::ir {

/// The names of a graph's inputs and parameters, by position. Its rewritten forms share them.
struct LeafNames {
  std::vector<std::shared_ptr<const std::string>> inputs;
  std::vector<std::shared_ptr<const std::string>> params;
  /// Views of those strings.
  std::unordered_set<std::string_view> taken;
};

class GraphState {
 public:
  std::string name;
  /// The enclosing graph, or null, and how many graphs enclose this one.
  std::shared_ptr<GraphState> parent;
  std::size_t depth = 0;
  /// Where work on this graph's values goes for now, or null: see OpenSubgraph.
  std::shared_ptr<GraphState> open_subgraph;

  /// A deque, so that growing moves no node.
  std::deque<Node> nodes;
  HashIndex interned;
  /// Reused for each new node's shape rule, so that its shapes keep their memory.
  std::vector<TensorType> operand_types;

  std::vector<NodeId> inputs;
  std::vector<NodeId> params;
  /// Copied before a change if it is shared.
  std::shared_ptr<LeafNames> names = std::make_shared<LeafNames>();

  /// Node `captures[i]` stands for the parent's value `captured[i]`.
  std::vector<NodeId> captures;
  std::vector<Ref> captured;
  std::unordered_map<std::uint64_t, NodeId> captures_by_origin;

  std::vector<Ref> outputs;
  /// What new nodes are tagged with.
  Tags tags;
};

struct Access {
  static GraphState& state(const Graph& graph) { return *handle(graph); }
  /// Both throw GraphError for a null value, or a graph that was moved from.
  static const std::shared_ptr<GraphState>& handle(const Graph& graph);
  static const std::shared_ptr<GraphState>& handle(const Value& value);

  static Graph graph(std::shared_ptr<GraphState> state) { return Graph(std::move(state)); }
  static Ref ref(const Value& value) { return {value.node_, value.result_}; }
  static Value value(std::shared_ptr<GraphState> state, Ref ref) {
    Value value;
    value.graph_ = std::move(state);
    value.node_ = ref.node;
    value.result_ = ref.result;
    return value;
  }
};

/// `value` as `graph` sees it: itself, or a capture. Throws GraphError, naming `operation`, if it
/// belongs neither to `graph` nor to a graph that encloses it.
Ref bring_into(GraphState& graph, const Value& value, std::string_view operation);

/// A result is weak if it has its dtype from weak operands alone.
bool inherits_weakness(DType dtype, std::span<const Value> operands);

/// The name of an input or a parameter of `graph`; empty for any other node.
std::string_view name_of(const GraphState& graph, const Node& node);

/// Adds an input or a parameter.
Value add_named_leaf(const Graph& graph, const OpDef& op, std::string name, TensorType type);

/// `text` in double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);

}  // namespace adjoin::ir
