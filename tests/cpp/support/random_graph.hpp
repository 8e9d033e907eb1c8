// Random graphs, for comparing one way of running a graph with another.
#pragma once

#include <cstdint>
#include <vector>

#include "adjoin/adjoin.hpp"

namespace adjoin::test {

struct RandomGraph {
  Graph graph;
  /// An array for each input, then for each parameter.
  std::vector<Array> arguments;
};

/// A graph of views, assemblies, reductions, products and composites, or a derivative of one.
/// Its floats stay near 1 and it is continuous in them, so rounding moves its results little.
/// `widest` is f64, or f32 to stand in for it.
RandomGraph random_graph(std::uint64_t seed, DType widest = DType::F64);

}  // namespace adjoin::test
