// The inside of a graph: an append-only list of immutable, interned nodes. A node's operands come
// before it, so every pass is a loop over the list and none recurses.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "adjoin/graph.hpp"
#include "ir/attributes.hpp"
#include "ir/op.hpp"

namespace adjoin::ir {

using NodeId = std::uint32_t;

/// One result of one node, within a graph.
struct Ref {
  NodeId node = 0;
  std::uint32_t result = 0;

  bool operator==(const Ref&) const = default;
};

/// What a node passes on to the nodes that replace it or derive from it. Of these, interning
/// heeds only the pin.
struct Tags {
  /// The user's label, or null.
  std::shared_ptr<const std::string> source;
  /// The outermost composite that the node was part of, or null.
  const OpDef* composite = nullptr;
  PrecisionClass precision_class = PrecisionClass::General;
  /// Whether the node stays f32 at every precision.
  bool is_pinned = false;
};

struct Node {
  const OpDef* op = nullptr;
  std::vector<Ref> operands;
  Attributes attributes;
  Tags tags;
  /// The node's copies in other graphs share its result types.
  std::shared_ptr<const std::vector<TensorType>> shared_results;
  const std::vector<TensorType>& results = *shared_results;
};

/// The leaves that the graph itself makes. Attributes: `position` among their kind, `shape` and
/// `dtype`; for a constant, `value`.
extern const OpDef kInput;
extern const OpDef kParam;
extern const OpDef kCapture;
extern const OpDef kConstant;

// Reading. References to nodes stay valid while their graph lives, even as it grows.

NodeId node_count(const Graph& graph);
std::size_t input_count(const Graph& graph);
const Node& node_at(const Graph& graph, NodeId id);
const TensorType& type_of(const Graph& graph, Ref ref);
Value value_at(const Graph& graph, Ref ref);
Ref ref_of(const Value& value);

/// The node that computes `value`.
const Node& node_of(const Value& value);
bool is(const Value& value, const OpDef& op);
/// An operand of the node that computes `value`.
Value operand_of(const Value& value, std::size_t position);

/// For each node, whether an output or an effect depends on it.
std::vector<bool> live_nodes(const Graph& graph);

/// The graph's own values for its inputs, then its parameters, then its captures.
std::vector<Value> leaves_of(const Graph& graph);
/// Whether `node` is an input, a parameter or a capture.
bool is_leaf(const Node& node);
bool has_name(const Graph& graph, std::string_view name);

/// For the end of an error message: the label in force in `graph`, or nothing if there is none.
std::string source_note(const Graph& graph);

// Building

/// Adds a node to `graph`, which captures the operands that enclosing graphs hold.
std::vector<Value> apply_in(const Graph& graph, const OpDef& op, std::span<const Value> operands,
                            Attributes attributes = {});
/// Adds a node to the innermost graph among its operands', which captures the others; operands of
/// unrelated graphs are a GraphError. Returns an equal node's results if the graph has one.
std::vector<Value> apply_all(const OpDef& op, std::span<const Value> operands,
                             Attributes attributes = {});
/// For an operation with one result.
Value apply(const OpDef& op, const std::vector<Value>& operands, Attributes attributes = {});
/// For an operation with one result and no operands.
Value apply_source(const Graph& graph, const OpDef& op, Attributes attributes);

/// `inner`, as part of whatever the tags now in force in `graph` describe.
Tags nested_tags(const Graph& graph, const Tags& inner);

/// Gives `tags` to the nodes added to `graph` while the scope lives.
class TagScope {
 public:
  TagScope(Graph graph, Tags tags);
  TagScope(const TagScope&) = delete;
  TagScope& operator=(const TagScope&) = delete;
  ~TagScope();

 private:
  Graph graph_;
  Tags previous_;
};

}  // namespace adjoin::ir
