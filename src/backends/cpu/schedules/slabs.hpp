// A deep product with few results has too few tasks, unless its depth is cut too.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::cpu {

/// The `dot` of the two. Where it needs more tasks, that is a sum over equal slabs of the depth,
/// and what is left of it.
Value by_slabs(const Value& left, const Value& right, bool is_left_transposed);

}  // namespace adjoin::cpu
