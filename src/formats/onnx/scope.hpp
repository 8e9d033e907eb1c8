// Adds the nodes of a file's graph, subgraph or function to one of our graphs.
#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/onnx/file.hpp"
#include "formats/onnx/fold.hpp"

namespace adjoin::onnx {

/// What all the scopes of one import share.
struct Import {
  Knowledge knowledge;
  /// Unrolled loops can add far more nodes than the file has.
  std::int64_t node_count = 0;
};

/// The values of one run of a body, by name.
class Scope {
 public:
  Scope(Import& import, Graph graph) : import_(import), graph_(std::move(graph)) {}

  /// A scope for a subgraph, which sees this one's values and adds its nodes to `graph`.
  Scope nested(Graph graph) const;

  /// The outputs of `body`. Its inputs beyond `arguments` are left out. Call it once.
  std::vector<Value> run(const Body& body, std::span<const Value> arguments);

  const Graph& graph() const { return graph_; }
  Knowledge& knowledge() const { return import_.knowledge; }
  /// `attribute`, or the one that it refers to. Null if the function's call does not give that.
  const Attribute* resolve(const Attribute& attribute) const;
  /// The first input of the last of `types`, if such nodes lead back from `name`.
  Value trace_back(std::string_view name, std::span<const std::string_view> types) const;
  /// Null unless the value of this name holds the elements of a narrow type.
  const NarrowType* narrow_type(std::string_view name) const { return find(name).narrow; }

 private:
  struct Entry {
    Value value;
    const NarrowType* narrow = nullptr;
    /// The type of the operator that gave the value, and its first input.
    std::string_view producer = {};
    const Entry* source = nullptr;
  };

  const Entry& find(std::string_view name) const;
  void add(const FileNode& node);
  std::vector<Value> call_function(const FileNode& node, std::span<const Value> inputs) const;

  Import& import_;
  Graph graph_;
  const Scope* outer_ = nullptr;
  std::unordered_map<std::string_view, Entry> values_;
  /// The attributes of the call of the function that this scope is in.
  std::unordered_map<std::string_view, const Attribute*> attributes_;
};

}  // namespace adjoin::onnx
