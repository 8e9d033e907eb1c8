// Tracing a user's function into a subgraph, with all the work that it does on captured values.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adjoin/graph.hpp"

namespace adjoin::ir {

/// The graph that work on all of `operands` is added to. There must be one at least.
Graph innermost_graph(std::string_view operation, std::span<const Value> operands);
/// `operands` as values of that graph, which captures those that it does not hold.
std::vector<Value> brought_together(std::string_view operation, std::vector<Value> operands);

/// What `value` stands for, through any number of captures.
Value origin_of(Value value);

/// A new subgraph that, while this lives, is the `Value::graph` of every value that it can capture.
/// So work on such values alone is added to it too, as a branch that may not run needs.
class OpenSubgraph {
 public:
  OpenSubgraph(const Graph& parent, std::string name);
  OpenSubgraph(const OpenSubgraph&) = delete;
  OpenSubgraph& operator=(const OpenSubgraph&) = delete;
  ~OpenSubgraph();

  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  /// What was open in each enclosing graph, the innermost first.
  std::vector<std::shared_ptr<GraphState>> previous_;
};

}  // namespace adjoin::ir
