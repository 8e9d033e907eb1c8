#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ir/graph.hpp"

namespace adjoin::transforms {

/// A tangent or a cotangent for each result of each node of a graph, at first a symbolic zero.
class NodeValues {
 public:
  explicit NodeValues(const Graph& graph) : values_(ir::node_count(graph)) {
    for (ir::NodeId id = 0; id < values_.size(); ++id) {
      values_[id].resize(ir::node_at(graph, id).results.size());
    }
  }

  std::vector<Value>& of_node(ir::NodeId id) { return values_[id]; }
  Value& operator[](ir::Ref ref) { return values_[ref.node][ref.result]; }
  Value& operator[](const Value& value) { return (*this)[ir::ref_of(value)]; }

 private:
  std::vector<std::vector<Value>> values_;
};

inline bool is_any(const std::vector<bool>& flags) {
  return std::find(flags.begin(), flags.end(), true) != flags.end();
}

inline bool are_all_null(std::span<const Value> values) {
  return std::none_of(values.begin(), values.end(),
                      [](const Value& value) { return static_cast<bool>(value); });
}

}  // namespace adjoin::transforms
