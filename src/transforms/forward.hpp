// Forward mode: each operation's jvp rule, applied in order.
#pragma once

#include <span>
#include <vector>

#include "adjoin/graph.hpp"

namespace adjoin::transforms {

/// Values and their tangents. A null tangent is a symbolic zero.
struct Duals {
  std::vector<Value> primals;
  std::vector<Value> tangents;
};

/// Adds `source` and its derivative to `target`. `leaves` stand for `ir::leaves_of(source)`.
/// Gives every output, and the tangents of the first `differentiated` ones.
/// Throws UnsupportedError if one of those tangents needs a rule that is missing.
Duals push_forward(const Graph& target, const Graph& source, const Duals& leaves,
                   std::size_t differentiated);

}  // namespace adjoin::transforms
