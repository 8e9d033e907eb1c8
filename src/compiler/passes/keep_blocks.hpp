// Has products and lookups read quantised blocks, in place of the matrix that they stand for.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// A `dot` that sums along the rows of a dequantised matrix becomes a `quantized_dot`, or an
/// `int8_dot` if its other factor is `round_to_int8` of something, and one that sums
/// along its columns a `quantized_dot_back`. Rows are looked up or joined
/// before they are decoded. Run it before `expand`, which decomposes whatever decoding is left.
Graph keep_blocks(const Graph& graph);

}  // namespace adjoin::compiler
