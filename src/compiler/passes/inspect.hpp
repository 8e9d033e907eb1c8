// Questions about a graph that several passes ask.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace adjoin::compiler {

/// What `value` is a reshape of, or else `value`: the same elements in the same order.
Value without_reshapes(Value value);

/// A value as views of another.
class Viewed {
 public:
  /// Looks through the views that `value` is, but none of the kind `stop`.
  explicit Viewed(Value value, const ir::OpDef* stop = nullptr);

  const Value& base() const { return base_; }
  /// The same views of `other`, which has the shape of the base.
  Value of(Value other) const;

 private:
  Value base_;
  /// The outermost first.
  std::vector<const ir::Node*> views_;
};

/// Whether `value` is a few operations on parameters and constants alone.
bool is_weight(const Value& value);

/// For each node, whether it depends on parameters and constants alone, and on no effect. A node
/// that `is_excluded` counts as an input.
std::vector<bool> fixed_nodes(const Graph& graph, bool (*is_excluded)(const ir::Node&) = nullptr);

/// For each node, how often live nodes and outputs use its results.
std::vector<int> use_counts(const Graph& graph);

}  // namespace adjoin::compiler
