// Graph and Value, the public handles. Indexing a Value is in ops/views.cpp.

#include <utility>

#include "adjoin/graph.hpp"
#include "base/fail.hpp"
#include "base/mismatch.hpp"
#include "ir/open_subgraph.hpp"
#include "ir/rewrite.hpp"
#include "ir/state.hpp"

namespace adjoin {
namespace {

using ir::Access;

std::vector<Value> values_at(const Graph& graph, const std::vector<ir::Ref>& refs) {
  std::vector<Value> values;
  values.reserve(refs.size());
  for (const ir::Ref ref : refs) values.push_back(ir::value_at(graph, ref));
  return values;
}

std::vector<Value> values_at(const Graph& graph, const std::vector<ir::NodeId>& ids) {
  std::vector<Value> values;
  values.reserve(ids.size());
  for (const ir::NodeId id : ids) values.push_back(ir::value_at(graph, {id}));
  return values;
}

void require_argument(const Graph& caller, const Value& leaf, const Value& argument) {
  if (argument.type() == leaf.type()) return;
  fail_mismatch(argument.type(), leaf.type(),
                fmt::format("call: {} of graph {} must be {}, got {}{}", ir::quote(leaf.name()),
                            ir::quote(leaf.graph().name()), to_string(leaf.type()),
                            to_string(argument.type()), ir::source_note(caller)));
}

}  // namespace

Value ir::origin_of(Value value) {
  while (ir::is(value, ir::kCapture)) {
    const ir::GraphState& state = *Access::handle(value);
    const std::int64_t position = ir::node_of(value).attributes.integer("position");
    value = Access::value(state.parent, state.captured[position]);
  }
  return value;
}

const TensorType& Value::type() const { return ir::node_of(*this).results[result_]; }

std::int64_t Value::extent(std::int64_t axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail<ShapeError>("extent: expected an axis of {}, got {}{}", to_string(type()), axis,
                     ir::source_note(graph()));
  }
  return shape()[axis < 0 ? axis + rank() : axis];
}

Graph Value::graph() const {
  const std::shared_ptr<ir::GraphState>& owner = Access::handle(*this);
  return Access::graph(owner->open_subgraph ? owner->open_subgraph : owner);
}

std::string_view Value::name() const {
  return ir::name_of(*Access::handle(*this), ir::node_of(*this));
}

bool Value::is(const Value& other) const {
  return graph_ == other.graph_ && node_ == other.node_ && result_ == other.result_;
}

Graph::Graph(std::string name) : state_(std::make_shared<ir::GraphState>()) {
  state_->name = std::move(name);
}

// NOLINTBEGIN(readability-make-member-function-const): these change the graph behind the handle.

Value Graph::input(std::string name, Shape shape, DType dtype) {
  return ir::add_named_leaf(*this, ir::kInput, std::move(name), {std::move(shape), dtype});
}

Value Graph::param(std::string name, Shape shape, DType dtype) {
  return ir::add_named_leaf(*this, ir::kParam, std::move(name), {std::move(shape), dtype});
}

Value Graph::constant(const Array& array) {
  if (array.device().kind != DeviceKind::Cpu) {
    fail<DeviceError>("constant: expected an array on the host, got {} on {}; use device_put{}",
                      to_string(array.type()), to_string(array.device()), ir::source_note(*this));
  }
  const std::span bytes(static_cast<const std::byte*>(array.data()), array.size_bytes());
  const Array owned = array.is_borrowed() ? Array::copy(array.type(), bytes) : array;
  return ir::apply_source(*this, ir::kConstant, {{"value", owned}});
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers hand over a temporary.
void Graph::set_outputs(std::vector<Value> outputs) {
  ir::GraphState& state = Access::state(*this);
  std::vector<ir::Ref> refs;
  refs.reserve(outputs.size());
  for (const Value& output : outputs) refs.push_back(ir::bring_into(state, output, "set_outputs"));
  state.outputs = std::move(refs);
}

void Graph::set_source(std::string source) {
  Access::state(*this).tags.source =
      source.empty() ? nullptr : std::make_shared<const std::string>(std::move(source));
}

Graph Graph::subgraph(std::string name) const {
  Graph inner(std::move(name));
  inner.state_->parent = Access::handle(*this);
  inner.state_->depth = state_->depth + 1;
  inner.state_->tags = state_->tags;
  return inner;
}

ir::OpenSubgraph::OpenSubgraph(const Graph& parent, std::string name)
    : graph_(parent.subgraph(std::move(name))) {
  previous_.reserve(Access::state(graph_).depth);
  for (GraphState* scope = &Access::state(parent); scope != nullptr; scope = scope->parent.get()) {
    previous_.push_back(std::exchange(scope->open_subgraph, Access::handle(graph_)));
  }
}

ir::OpenSubgraph::~OpenSubgraph() {
  GraphState* scope = &Access::state(graph_);
  for (std::shared_ptr<GraphState>& previous : previous_) {
    scope = scope->parent.get();
    scope->open_subgraph = std::move(previous);
  }
}

std::vector<Value> Graph::captures() const {
  const ir::GraphState& state = Access::state(*this);
  return values_at(Access::graph(state.parent), state.captured);
}

std::vector<Value> Graph::call(const Graph& callee, std::span<const Value> arguments) {
  std::vector<Value> leaves = ir::leaves_of(callee);
  const std::size_t expected = leaves.size() - Access::state(callee).captures.size();
  if (arguments.size() != expected) {
    fail<BindingError>("call: graph {} has {} inputs and parameters, got {} arguments{}",
                       ir::quote(callee.name()), expected, arguments.size(),
                       ir::source_note(*this));
  }
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const Value given = i < expected ? arguments[i] : ir::origin_of(leaves[i]);
    const ir::Ref ref = ir::bring_into(Access::state(*this), given, "call");
    require_argument(*this, leaves[i], given);
    leaves[i] = ir::value_at(*this, ref);
  }
  return ir::replay(*this, callee, leaves, nullptr);
}

// NOLINTEND(readability-make-member-function-const)

const std::string& Graph::name() const { return Access::state(*this).name; }

std::vector<Value> Graph::inputs() const { return values_at(*this, Access::state(*this).inputs); }

std::vector<Value> Graph::params() const { return values_at(*this, Access::state(*this).params); }

std::vector<Value> Graph::outputs() const { return values_at(*this, Access::state(*this).outputs); }

std::vector<Node> Graph::nodes() const {
  std::vector<Node> nodes(ir::node_count(*this));
  for (ir::NodeId id = 0; id < nodes.size(); ++id) {
    const ir::Node& node = ir::node_at(*this, id);
    nodes[id].op = node.op->name;
    nodes[id].operands = values_at(*this, node.operands);
    for (std::uint32_t result = 0; result < node.results.size(); ++result) {
      nodes[id].results.push_back(ir::value_at(*this, {id, result}));
    }
    if (node.tags.source) nodes[id].source = *node.tags.source;
  }
  return nodes;
}

}  // namespace adjoin
