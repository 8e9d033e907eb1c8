// The C++ interface of the collectives, for any number of ranks: tests/python/test_distributed.py
// also runs these under mpirun.
#include "adjoin/distributed.hpp"

#include <gtest/gtest.h>

#include "adjoin/error.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/session.hpp"
#include "adjoin/transforms.hpp"

namespace adjoin::distributed {
namespace {

using Numbers = std::vector<double>;

/// Each output's elements, where the input "x" is the scalar `rank() + 1`.
std::vector<Numbers> run(const Graph& graph) {
  const Program program = Session(Device::cpu()).compile(graph);
  std::vector<Numbers> results;
  for (const Array& array : program.run({{"x", Array::full({}, rank() + 1, DType::F64)}})) {
    results.emplace_back(array.span<double>().begin(), array.span<double>().end());
  }
  return results;
}

double sum_of_inputs() { return size() * (size() + 1) / 2.0; }

TEST(Distributed, CollectivesCombineTheRanks) {
  Graph graph;
  const Value x = graph.input("x", {}, DType::F64);
  barrier(graph);
  const Value all = all_gather(x);
  const std::vector<Value> bucket = all_reduce_in_buckets({x, -x}, Reduction::Max);
  graph.set_outputs({all_reduce(x), all_reduce(x, Reduction::Mean), bucket[0], bucket[1],
                     broadcast(x, size() - 1), reduce_scatter(all * x), all});
  Numbers inputs;
  for (int each = 1; each <= size(); ++each) inputs.push_back(each);
  const double total = sum_of_inputs();
  const std::vector<Numbers> expected = {{total}, {total / size()}, {inputs.back()},
                                         {-1},    {inputs.back()},  {(rank() + 1) * total},
                                         inputs};
  EXPECT_EQ(run(graph), expected);
  barrier();
}

TEST(Distributed, AGradientIsThatOfTheSumOfAllLosses) {
  Graph graph;
  const Value x = graph.input("x", {}, DType::F64);
  graph.set_outputs({x * all_reduce(x)});
  Graph seeded;
  seeded.set_outputs(seeded.call(grad(graph, {x}), std::vector{seeded.input("x", {}, DType::F64),
                                                               full(seeded, {}, 1, DType::F64)}));
  // The losses add up to the square of the inputs' sum.
  EXPECT_EQ(run(seeded)[0], Numbers{2 * sum_of_inputs()});
}

TEST(Distributed, ARefusedCallLeavesNoStepBehind) {
  Graph graph;
  const Value x = graph.input("x", {}, DType::F64);
  EXPECT_THROW(all_reduce_in_buckets({x, greater(x, 0)}), DTypeError);
  EXPECT_THROW(all_reduce(make_complex(x, x), Reduction::Min), DTypeError);
  EXPECT_THROW(all_gather(x, {.axis = 2}), ShapeError);
  EXPECT_THROW(broadcast(x, size()), ArgumentError);
  EXPECT_THROW(Session(Device::cpu()).compile(graph), GraphError);
}

}  // namespace
}  // namespace adjoin::distributed
