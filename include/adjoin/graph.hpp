// Tensor graphs, and the values in them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/shape.hpp"

namespace adjoin {

namespace ir {
class GraphState;
struct Access;
}  // namespace ir

class Graph;

/// `start:stop:step` along one axis, with Python's rules for negative and absent bounds.
struct Slice {
  std::optional<std::int64_t> start = std::nullopt;
  std::optional<std::int64_t> stop = std::nullopt;
  std::int64_t step = 1;
};

/// A tensor that a graph computes. It keeps its graph alive.
class ADJOIN_API Value {
 public:
  /// No value: stands for an optional operand that is left out.
  Value() = default;
  explicit operator bool() const { return graph_ != nullptr; }

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  std::int64_t rank() const { return static_cast<std::int64_t>(shape().size()); }
  std::int64_t size() const { return element_count(shape()); }
  /// The extent along `axis`, which counts from the end if negative.
  std::int64_t extent(std::int64_t axis) const;

  /// Whether the value promotes as a scalar does, taking the dtype of the value that it meets.
  /// `integers * 0.5` and `where(c, 1.0, 0.0)` are weak, and so is work on weak values alone.
  bool is_weak() const { return is_weak_; }
  Value with_weakness(bool is_weak) const {
    Value value = *this;
    value.is_weak_ = is_weak;
    return value;
  }

  /// The graph that work on the value is added to: its own or, within the function of a loop or a
  /// branch, that function's.
  Graph graph() const;
  /// The name of an input or a parameter; empty for any other value.
  std::string_view name() const;
  /// Whether both are the same result of the same node.
  bool is(const Value& other) const;

  /// Indexes or slices the first axis. `slice` takes several axes at once.
  Value operator[](std::int64_t index) const;
  Value operator[](const Slice& range) const;

 private:
  friend struct ir::Access;

  std::shared_ptr<ir::GraphState> graph_;
  std::uint32_t node_ = 0;
  std::uint32_t result_ = 0;
  bool is_weak_ = false;
};

/// One operation of a graph, as `Graph::nodes` describes it.
struct Node {
  std::string op;
  std::vector<Value> operands;
  std::vector<Value> results;
  /// The label that was in force when the node was added: see `Graph::set_source`.
  std::string source;
};

/// A computation over tensors of static shapes. Copies of a Graph are handles to the same graph.
/// One thread at a time may add to a graph; any number may compile or transform it.
class ADJOIN_API Graph {
 public:
  explicit Graph(std::string name = "graph");

  /// A value given anew to every run. Inputs and parameters share one set of names.
  Value input(std::string name, Shape shape, DType dtype = DType::F32);
  /// A value given by `Program::set_param`. Work on parameters alone is done there, not in runs.
  Value param(std::string name, Shape shape, DType dtype = DType::F32);
  /// A value fixed now, from a host array.
  Value constant(const Array& array);
  void set_outputs(std::vector<Value> outputs);

  /// Labels the nodes added from now on, for error messages and `Program::explain`.
  void set_source(std::string source);

  /// A graph that may use the values of this one and of those that enclose it. Each value so used
  /// becomes an explicit capture of the subgraph, which transforms treat as a constant.
  Graph subgraph(std::string name) const;
  /// The values of the enclosing graph that this one uses.
  std::vector<Value> captures() const;
  /// Copies `callee`'s nodes into this graph and returns its outputs. `arguments` holds a value
  /// for each of its inputs, then for each of its parameters. Its captures must be visible here.
  std::vector<Value> call(const Graph& callee, std::span<const Value> arguments);

  const std::string& name() const;
  std::vector<Value> inputs() const;
  std::vector<Value> params() const;
  std::vector<Value> outputs() const;
  /// Every node, operands before their users.
  std::vector<Node> nodes() const;
  /// Whether both are handles to the same graph.
  bool is(const Graph& other) const { return state_ == other.state_; }

 private:
  friend struct ir::Access;

  explicit Graph(std::shared_ptr<ir::GraphState> state) : state_(std::move(state)) {}

  std::shared_ptr<ir::GraphState> state_;
};

/// The graph as text, a node to a line.
ADJOIN_API std::string to_string(const Graph& graph);

/// Infers every node's types again and checks the graph's structure. Throws if either is wrong.
ADJOIN_API void verify(const Graph& graph);

}  // namespace adjoin
