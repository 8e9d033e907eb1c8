#include "ir/graph.hpp"

#include <limits>
#include <utility>

#include "adjoin/cancel.hpp"
#include "base/fail.hpp"
#include "ir/copy.hpp"
#include "ir/hash.hpp"
#include "ir/open_subgraph.hpp"
#include "ir/state.hpp"

namespace adjoin::ir {
namespace {

/// A node that is yet to be added.
struct Draft {
  const OpDef* op = nullptr;
  std::vector<Ref> operands;
  Attributes attributes;
  /// Null if they are to be inferred.
  std::shared_ptr<const std::vector<TensorType>> results;
};

std::vector<TensorType> infer_leaf(const OpDef& /*op*/, std::span<const TensorType> /*operands*/,
                                   const Attributes& attributes) {
  return {{attributes.integers("shape"), attributes.dtype("dtype")}};
}

std::vector<TensorType> infer_constant(const OpDef& /*op*/,
                                       std::span<const TensorType> /*operands*/,
                                       const Attributes& attributes) {
  const Array& value = attributes.array("value");
  ensure(!value.is_borrowed() && value.device().kind == DeviceKind::Cpu,
         "a constant owns its elements, on the host");
  return {value.type()};
}

void evaluate_constant(const OpDef& /*op*/, std::span<const Array> /*operands*/,
                       const Attributes& attributes, std::span<Array> results) {
  results[0] = attributes.array("value");
}

std::string note_of(const Tags& tags) {
  return tags.source ? fmt::format(" (at {})", quote(*tags.source)) : "";
}

/// Refuses quantised types among the operands or results of a node that cannot have them.
void refuse_quantized(const Draft& node, std::span<const TensorType> types) {
  for (const TensorType& type : types) {
    if (!is_quantized(type.dtype) || node.op->takes_quantized) continue;
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (std::holds_alternative<Graph>(attribute)) return;
    }
    fail<DTypeError>(
        "{}: expected plain numbers, got {}; only dequantize takes a quantised dtype, and no "
        "operation gives one",
        node.op->name, to_string(type));
  }
}

/// The result types of `node`. A refusal gets the label in force.
std::vector<TensorType> infer_results(GraphState& graph, const Draft& node) {
  const std::size_t count = node.operands.size();
  if (graph.operand_types.size() < count) graph.operand_types.resize(count);
  const std::span operands(graph.operand_types.data(), count);
  for (std::size_t i = 0; i < count; ++i) {
    operands[i] = graph.nodes[node.operands[i].node].results[node.operands[i].result];
  }
  try {
    refuse_quantized(node, operands);
    std::vector<TensorType> results = node.op->infer(*node.op, operands, node.attributes);
    refuse_quantized(node, results);
    for (const TensorType& type : results) size_bytes(type);  // Refuses what cannot exist.
    return results;
  } catch (const ShapeError& error) {
    throw ShapeError(error.what() + note_of(graph.tags));
  } catch (const DTypeError& error) {
    throw DTypeError(error.what() + note_of(graph.tags));
  }
}

std::uint64_t key_of(Ref ref) { return (std::uint64_t{ref.node} << 32U) | ref.result; }

std::size_t hash_of(const Draft& node) {
  std::size_t hash = mix_hash(std::hash<const OpDef*>()(node.op), node.attributes.hash());
  for (const Ref operand : node.operands) hash = mix_hash(hash, key_of(operand));
  return hash;
}

/// A node without operands has nothing to round, so one copy serves pinned work and the rest.
bool is_pinned(const GraphState& graph, const Draft& node) {
  return graph.tags.is_pinned && !node.operands.empty();
}

NodeId append(GraphState& graph, Draft node) {
  throw_if_cancelled();  // Nearly every pass and transform builds a graph.
  if (graph.nodes.size() == std::numeric_limits<NodeId>::max()) {
    fail<GraphError>("{}: graph {} has too many nodes", node.op->name, quote(graph.name));
  }
  if (!node.results) {
    node.results = std::make_shared<const std::vector<TensorType>>(infer_results(graph, node));
  }
  Tags tags = graph.tags;
  tags.is_pinned = is_pinned(graph, node);
  if (tags.precision_class == PrecisionClass::General)
    tags.precision_class = node.op->precision_class;
  graph.nodes.push_back({node.op, std::move(node.operands), std::move(node.attributes),
                         std::move(tags), std::move(node.results)});
  return static_cast<NodeId>(graph.nodes.size() - 1);
}

NodeId intern(GraphState& graph, Draft node) {
  if (node.op->has_effect || !node.op->is_interned) return append(graph, std::move(node));
  const std::size_t hash = hash_of(node);
  const std::optional<NodeId> known = graph.interned.find(hash, [&](NodeId id) {
    const Node& other = graph.nodes[id];
    return other.op == node.op && other.operands == node.operands &&
           other.attributes == node.attributes && other.tags.is_pinned == is_pinned(graph, node);
  });
  if (known) return *known;
  const NodeId id = append(graph, std::move(node));
  graph.interned.insert(hash, id);
  return id;
}

NodeId append_leaf(GraphState& graph, const OpDef& op, std::vector<NodeId>& kind, TensorType type) {
  Attributes attributes{{"position", static_cast<std::int64_t>(kind.size())},
                        {"shape", std::move(type.shape)},
                        {"dtype", type.dtype}};
  return kind.emplace_back(append(graph, {.op = &op, .attributes = std::move(attributes)}));
}

/// The capture, in `graph`, of a value of its parent.
Ref capture(GraphState& graph, Ref origin) {
  const auto known = graph.captures_by_origin.find(key_of(origin));
  if (known != graph.captures_by_origin.end()) return {known->second};
  const TensorType& type = graph.parent->nodes[origin.node].results[origin.result];
  const NodeId id = append_leaf(graph, kCapture, graph.captures, type);
  graph.captured.push_back(origin);
  graph.captures_by_origin.emplace(key_of(origin), id);
  return {id};
}

}  // namespace

constexpr OpDef kInput{
    .name = "input", .family = Family::Source, .infer = infer_leaf, .takes_quantized = true};
constexpr OpDef kParam{
    .name = "param", .family = Family::Source, .infer = infer_leaf, .takes_quantized = true};
constexpr OpDef kCapture{
    .name = "capture", .family = Family::Source, .infer = infer_leaf, .takes_quantized = true};
constexpr OpDef kConstant{.name = "constant",
                          .family = Family::Source,
                          .infer = infer_constant,
                          .evaluate = evaluate_constant,
                          .takes_quantized = true};

const std::shared_ptr<GraphState>& Access::handle(const Graph& graph) {
  if (!graph.state_) fail<GraphError>("expected a graph, got one that was moved from");
  return graph.state_;
}

const std::shared_ptr<GraphState>& Access::handle(const Value& value) {
  if (!value) fail<GraphError>("expected a value of a graph, got a null value");
  return value.graph_;
}

Ref bring_into(GraphState& graph, const Value& value, std::string_view operation) {
  if (!value) {
    fail<GraphError>("{}: expected a value, got a null one{}", operation, note_of(graph.tags));
  }
  const GraphState* const owner = Access::handle(value).get();
  std::vector<GraphState*> capturing;
  for (GraphState* scope = &graph; scope != owner; scope = scope->parent.get()) {
    if (scope == nullptr) {
      fail<GraphError>(
          "{}: expected a value of graph {}, got {} from another graph, {}{}. If it escaped from a "
          "traced function, return it from that function instead",
          operation, quote(graph.name), to_string(value.type()), quote(owner->name),
          note_of(graph.tags));
    }
    capturing.push_back(scope);
  }
  Ref ref = Access::ref(value);
  for (; !capturing.empty(); capturing.pop_back()) ref = capture(*capturing.back(), ref);
  return ref;
}

NodeId copy_into(const Graph& target, const Node& original, std::span<const Value> operands) {
  GraphState& graph = Access::state(target);
  Draft node{original.op, {}, original.attributes, original.shared_results};
  node.operands.reserve(operands.size());
  for (const Value& operand : operands) node.operands.push_back(Access::ref(operand));
  return is_leaf(original) ? append(graph, std::move(node)) : intern(graph, std::move(node));
}

bool inherits_weakness(DType dtype, std::span<const Value> operands) {
  bool is_weak = false;
  for (const Value& operand : operands) {
    if (operand.dtype() != dtype) continue;
    if (!operand.is_weak()) return false;
    is_weak = true;
  }
  return is_weak;
}

std::string_view name_of(const GraphState& graph, const Node& node) {
  if (node.op != &kInput && node.op != &kParam) return {};
  const auto& names = node.op == &kInput ? graph.names->inputs : graph.names->params;
  return *names[node.attributes.integer("position")];
}

Value add_named_leaf(const Graph& graph, const OpDef& op, std::string name, TensorType type) {
  GraphState& state = Access::state(graph);
  if (name.empty()) fail<ArgumentError>("{}: expected a name, got an empty one", op.name);
  if (has_name(graph, name)) {
    fail<BindingError>("{}: graph {} already has an input or a parameter named {}", op.name,
                       quote(state.name), quote(name));
  }
  try {
    size_bytes(type);
  } catch (const ShapeError& error) {
    fail<ShapeError>("{} {}: {}", op.name, quote(name), error.what());
  }
  std::vector<NodeId>& kind = &op == &kInput ? state.inputs : state.params;
  const NodeId id = append_leaf(state, op, kind, std::move(type));
  if (state.names.use_count() > 1) state.names = std::make_shared<LeafNames>(*state.names);
  auto& names = &op == &kInput ? state.names->inputs : state.names->params;
  state.names->taken.insert(*names.emplace_back(std::make_shared<std::string>(std::move(name))));
  return value_at(graph, {id});
}

NodeId node_count(const Graph& graph) {
  return static_cast<NodeId>(Access::state(graph).nodes.size());
}

std::size_t input_count(const Graph& graph) { return Access::state(graph).inputs.size(); }

const Node& node_at(const Graph& graph, NodeId id) { return Access::state(graph).nodes[id]; }

const TensorType& type_of(const Graph& graph, Ref ref) {
  return node_at(graph, ref.node).results[ref.result];
}

Value value_at(const Graph& graph, Ref ref) { return Access::value(Access::handle(graph), ref); }

Ref ref_of(const Value& value) { return Access::ref(value); }

const Node& node_of(const Value& value) { return Access::handle(value)->nodes[ref_of(value).node]; }

bool is(const Value& value, const OpDef& op) { return value && node_of(value).op == &op; }

Value operand_of(const Value& value, std::size_t position) {
  const std::vector<Ref>& operands = node_of(value).operands;
  ensure(position < operands.size(), "a node has the operand asked for");
  return Access::value(Access::handle(value), operands[position]);
}

std::vector<bool> live_nodes(const Graph& graph) {
  const GraphState& state = Access::state(graph);
  std::vector<bool> is_live(state.nodes.size(), false);
  for (const Ref output : state.outputs) is_live[output.node] = true;
  for (NodeId id = node_count(graph); id-- > 0;) {
    const Node& node = state.nodes[id];
    if (!is_live[id] && !node.op->has_effect) continue;
    is_live[id] = true;
    for (const Ref operand : node.operands) is_live[operand.node] = true;
  }
  return is_live;
}

std::vector<Value> leaves_of(const Graph& graph) {
  const GraphState& state = Access::state(graph);
  std::vector<Value> leaves;
  for (const std::vector<NodeId>* kind : {&state.inputs, &state.params, &state.captures}) {
    for (const NodeId id : *kind) leaves.push_back(value_at(graph, {id}));
  }
  return leaves;
}

bool is_leaf(const Node& node) {
  return node.op == &kInput || node.op == &kParam || node.op == &kCapture;
}

bool has_name(const Graph& graph, std::string_view name) {
  return Access::state(graph).names->taken.contains(name);
}

std::string source_note(const Graph& graph) { return note_of(Access::state(graph).tags); }

std::vector<Value> apply_in(const Graph& graph, const OpDef& op, std::span<const Value> operands,
                            Attributes attributes) {
  GraphState& state = Access::state(graph);
  Draft node{.op = &op, .attributes = std::move(attributes)};
  node.operands.reserve(operands.size());
  for (const Value& operand : operands)
    node.operands.push_back(bring_into(state, operand, op.name));

  const NodeId id = intern(state, std::move(node));
  std::vector<Value> results(state.nodes[id].results.size());
  for (std::uint32_t i = 0; i < results.size(); ++i) {
    const bool is_weak = inherits_weakness(state.nodes[id].results[i].dtype, operands);
    results[i] = value_at(graph, {id, i}).with_weakness(is_weak);
  }
  return results;
}

Graph innermost_graph(std::string_view operation, std::span<const Value> operands) {
  const Value* innermost = nullptr;
  for (const Value& operand : operands) {
    if (!operand) fail<GraphError>("{}: expected a value, got a null one", operation);
    if (innermost == nullptr ||
        Access::handle(operand)->depth > Access::handle(*innermost)->depth) {
      innermost = &operand;
    }
  }
  if (innermost == nullptr) fail<ArgumentError>("{}: expected a value, got none", operation);
  return innermost->graph();
}

std::vector<Value> brought_together(std::string_view operation, std::vector<Value> operands) {
  const Graph graph = innermost_graph(operation, operands);
  for (Value& operand : operands) {
    operand = value_at(graph, bring_into(Access::state(graph), operand, operation))
                  .with_weakness(operand.is_weak());
  }
  return operands;
}

std::vector<Value> apply_all(const OpDef& op, std::span<const Value> operands,
                             Attributes attributes) {
  return apply_in(innermost_graph(op.name, operands), op, operands, std::move(attributes));
}

Value apply(const OpDef& op, const std::vector<Value>& operands, Attributes attributes) {
  std::vector<Value> results = apply_all(op, operands, std::move(attributes));
  ensure(results.size() == 1, "the operation has one result");
  return std::move(results[0]);
}

Value apply_source(const Graph& graph, const OpDef& op, Attributes attributes) {
  std::vector<Value> results = apply_in(graph, op, {}, std::move(attributes));
  ensure(results.size() == 1, "the operation has one result");
  return std::move(results[0]);
}

Tags nested_tags(const Graph& graph, const Tags& inner) {
  Tags tags = Access::state(graph).tags;
  if (inner.source) tags.source = inner.source;
  if (tags.composite == nullptr) tags.composite = inner.composite;
  if (tags.precision_class == PrecisionClass::General) tags.precision_class = inner.precision_class;
  tags.is_pinned = tags.is_pinned || inner.is_pinned;
  return tags;
}

TagScope::TagScope(Graph graph, Tags tags)
    : graph_(std::move(graph)),
      previous_(std::exchange(Access::state(graph_).tags, std::move(tags))) {}

TagScope::~TagScope() { Access::state(graph_).tags = std::move(previous_); }

}  // namespace adjoin::ir
