// What fusion needs to know of all that lies behind a node, before it has walked there.
#pragma once

#include <vector>

#include "base/integers.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

struct Cone {
  /// Whether the node is a few cheap operations on at most one tensor that is in memory anyway,
  /// so that any number of kernels had better compute it than load it.
  bool is_shallow = false;
  int operations = 0;
  int tensors = 0;
  /// Whether that tensor is a product's result, stored as a half.
  bool reads_half = false;
  /// If the node is elementwise work on a reduction's result, the length of that reduction's rows.
  int64_t row_length = 0;
};

/// For each node. Nodes that are not `live` get nothing useful.
std::vector<Cone> cones_of(const Graph& graph, const std::vector<bool>& live);

/// Whether the node is an input, a parameter or a constant.
bool is_given(const ir::Node& node);
/// Whether the node is an anchor that multiplies matrices, and has one result.
bool is_product(const ir::Node& node);

}  // namespace adjoin::compiler
