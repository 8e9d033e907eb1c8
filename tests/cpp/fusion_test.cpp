// What the compiler makes of a graph: index arithmetic, and how many steps and bytes a run takes.
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "kernel/index.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"

namespace adjoin {
namespace {

using kernel::Index;
using test::Random;

/// An index, and its value at every point of a box as plain arithmetic gives it.
struct Tabulated {
  Index index;
  std::vector<int64_t> values;
  /// Where the value means something: a confined index is arbitrary outside its extent.
  std::vector<bool> known;
};

Tabulated mapped(Tabulated from, Index index, const std::function<int64_t(int64_t)>& function) {
  for (int64_t& value : from.values) value = function(value);
  from.index = std::move(index);
  return from;
}

Tabulated random_step(Random& random, const std::vector<Tabulated>& earlier) {
  const Tabulated a = random.pick(earlier);
  const auto number = random.pick<int64_t>({2, 3, 4, 6, 8, 12, 24});
  switch (random.integer(0, 5)) {
    case 0: return mapped(a, a.index / number, [&](int64_t x) { return divide_down(x, number); });
    case 1:
      return mapped(a, a.index % number, [&](int64_t x) { return x - round_down(x, number); });
    case 2: return mapped(a, number - a.index, [&](int64_t x) { return number - x; });
    case 3: {
      Tabulated result = mapped(a, a.index.confined(number), std::identity());
      for (std::size_t i = 0; i < a.values.size(); ++i) {
        if (a.values[i] < 0 || a.values[i] >= number) result.known[i] = false;
      }
      EXPECT_GE(result.index.range().low, 0);
      EXPECT_LT(result.index.range().high, number);
      return result;
    }
    default: {
      Tabulated sum = random.pick(earlier);
      sum.index = (a.index * number) + sum.index;
      for (std::size_t i = 0; i < a.values.size(); ++i) {
        sum.values[i] += a.values[i] * number;
        if (!a.known[i]) sum.known[i] = false;
      }
      return sum;
    }
  }
}

TEST(Index, SimplifyingKeepsValuesAndRanges) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Shape box = {random.integer(1, 13), random.integer(2, 4)};
    const kernel::Position variables = kernel::variables_over(box);
    const int64_t size = element_count(box);
    std::vector<Tabulated> indices = {{variables[0], {}, std::vector(size, true)},
                                      {variables[1], {}, std::vector(size, true)}};
    for (int64_t point = 0; point < size; ++point) {
      indices[0].values.push_back(point / box[1]);
      indices[1].values.push_back(point % box[1]);
    }
    for (int step = 0; step < 12; ++step) {
      const auto [index, values, known] = indices.emplace_back(random_step(random, indices));
      for (int64_t point = 0; point < size; ++point) {
        const Index value =
            index.substitute([&](int id, kernel::Range) { return indices[id].values[point]; });
        if (!known[point]) continue;
        ASSERT_EQ(value.constant(), values[point]) << "seed " << seed << ": " << to_string(index);
        ASSERT_TRUE(index.range().low <= values[point] && values[point] <= index.range().high);
      }
    }
  }
}

TEST(Index, ReshapesCancel) {
  const Index offset = Index::variable(0, {0, 359});
  for (const Shape& shape : {Shape{3, 4, 5, 6}, Shape{1, 45, 1, 8}, Shape{360}}) {
    EXPECT_EQ(to_string(kernel::flatten(kernel::unflatten(offset, shape), shape)), "v0");
  }
}

/// Compiles for the CPU, after checking that fusing changes no result.
ProgramStatistics statistics_of(const Graph& graph) {
  Random random(1);
  std::vector<Array> arguments;
  for (const std::vector<Value>& leaves : {graph.inputs(), graph.params()}) {
    for (const Value& leaf : leaves)
      arguments.push_back(random.array(leaf.shape(), leaf.dtype(), 0, 1));
  }
  const Session session;
  EXPECT_TRUE(test::all_close(test::run_in(session, graph, arguments),
                              test::run_in(session, graph, arguments, {.optimize = false}),
                              {.relative = 1e-4, .absolute = 1e-4}));
  return session.compile(graph).statistics();
}

void expect_one_step_and_no_workspace(const Graph& graph) {
  const ProgramStatistics statistics = statistics_of(graph);
  EXPECT_EQ(statistics.steps, 1) << Session().compile(graph).explain();
  EXPECT_EQ(statistics.workspace_bytes, 0);
}

TEST(Fusion, ARowOfReductionsIsOneKernel) {
  Graph graph;
  const Value x = graph.input("x", {37, 301});
  const Value normal = nn::layer_norm(nn::gelu(x + graph.input("bias", {301})) + x);
  graph.set_outputs({nn::softmax(normal), normal, max(normal, {.axes = Axes{1}})});
  expect_one_step_and_no_workspace(graph);
}

TEST(Fusion, AStencilAndItsDerivativesAreOneKernel) {
  Graph graph;
  const Value x = graph.input("x", {5003}, DType::F64);
  const Value head = x[Slice{.stop = -1}];
  graph.set_outputs({sum((100 * square(x[Slice{.start = 1}] - square(head))) + square(1 - head))});
  Graph product = hvp(graph, {x});
  product.set_outputs({product.outputs().back()});
  expect_one_step_and_no_workspace(product);
}

TEST(Fusion, ZeroTangentsSilenceNaNSlopesAnywhereInALongVector) {
  Graph graph;
  const Value x = graph.input("x", {5003}, DType::F64);
  const Value root = sqrt(x[Slice{.start = 1}]);
  graph.set_outputs(
      {sum(where(x[Slice{.start = 1}] > 0, root * root * root * x[Slice{.stop = -1}], 0))});
  Graph product = hvp(graph, {x});
  product.set_outputs({product.outputs().back()});

  Random random(2);
  const std::vector arguments = {random.array({5003}, DType::F64, -0.005, 2),
                                 random.array({5003}, DType::F64)};
  const std::vector<Array> results = test::run_in(Session(), product, arguments);
  EXPECT_TRUE(test::all_close(results, ops::evaluate(product, arguments)));
  for (const double value : results.front().span<double>()) ASSERT_FALSE(std::isnan(value));
}

TEST(Fusion, VectorsMayStraddleTheLinesOfAReshape) {
  Graph graph;
  const Value shifted = graph.input("x", {7, 53})[Slice{.start = 1}] + graph.input("bias", {53});
  graph.set_outputs(
      {sum(flip(shifted, {1}) * shifted), reshape(shifted, {-1}) * graph.input("y", {318})});
  EXPECT_LE(statistics_of(graph).steps, 2);
}

TEST(Fusion, TransposedOperandsOfAnySizeShareAKernel) {
  for (const Shape& shape : {Shape{16, 2, 32}, Shape{37, 3, 51}, Shape{17, 1, 16}}) {
    Graph graph;
    const Value x = permute_dims(graph.input("x", shape), {2, 1, 0});
    const Value mask = permute_dims(graph.input("mask", shape, DType::Bool), {2, 1, 0});
    graph.set_outputs({where(mask, x, graph.input("y", x.shape(), DType::F64))});
    expect_one_step_and_no_workspace(graph);
  }
}

TEST(Fusion, AProductTakesItsEpilogueAndPacksItsWeightOnce) {
  Graph graph;
  const Value y = matmul(graph.input("x", {35, 67}), graph.param("w", {67, 96}));
  const Value activated = nn::gelu(y + graph.param("bias", {96}));
  graph.set_outputs({permute_dims(reshape(activated, {35, 3, 32}), {1, 0, 2})});
  expect_one_step_and_no_workspace(graph);
  EXPECT_EQ(Session().compile(graph).statistics().parameter_steps, 1);
}

TEST(Fusion, AllPairsOfAParameterAreNeverStored) {
  Graph graph;
  const Value points = exp(graph.param("points", {1500}));
  const Value kernel = exp(-square(expand_dims(points, 1) - points));
  graph.set_outputs({sum(kernel * graph.input("charges", {1500}), {.axes = Axes{1}})});
  expect_one_step_and_no_workspace(graph);
  EXPECT_NO_THROW(Session(Device::cpu(), {.memory_limit = 1 << 16}).compile(graph));
}

TEST(Fusion, ADeepProductKeepsItsDigits) {
  constexpr int64_t kDepth = 1'000'003;
  Graph graph;
  const Value a = graph.input("a", {2, kDepth});
  graph.set_outputs({matmul(a, graph.input("b", {kDepth, 3}))});
  const std::vector arguments = {Array::full({2, kDepth}, 0.3), Array::full({kDepth, 3}, 1)};
  EXPECT_TRUE(test::all_close(test::run_in(Session(), graph, arguments).front(),
                              Array::full({2, 3}, 0.3 * kDepth), {.relative = 5e-5}));
}

TEST(Fusion, AttentionReadsHeadsInPlaceAndStoresNoScores) {
  Graph graph;
  const Value heads = permute_dims(graph.input("x", {2, 301, 3, 20}), {0, 2, 1, 3});
  const Value attended = nn::attention(heads, heads, heads, {.causal = true});
  graph.set_outputs({reshape(permute_dims(attended, {0, 2, 1, 3}), {2, 301, 60})});
  expect_one_step_and_no_workspace(graph);
}

TEST(Fusion, SiblingsShareOnePassOverTheirOperand) {
  Graph graph;
  const Value x = graph.input("x", {41, 129});
  graph.set_outputs({sum(x, {.axes = Axes{1}}), sum(x * x, {.axes = Axes{1}}), exp(x)});
  expect_one_step_and_no_workspace(graph);
}

TEST(Fusion, CostlyWorkUnderABroadcastIsDoneOnce) {
  Graph graph;
  graph.set_outputs({graph.input("x", {100, 101}) * exp(graph.input("y", {101}))});
  EXPECT_EQ(statistics_of(graph).steps, 2);
}

TEST(Fusion, NothingCrossesABarrier) {
  Graph graph;
  graph.set_outputs({barrier({graph.input("x", {9}) + 1}).front() * 2});
  EXPECT_EQ(statistics_of(graph).steps, 2);
}

TEST(Fusion, LayersShareKernelsAndWorkspace) {
  Graph graph;
  Value x = graph.input("x", {64, 32});
  for (int layer = 0; layer < 8; ++layer) {
    x = tanh(matmul(x, graph.param("w" + std::to_string(layer), {32, 32})));
  }
  graph.set_outputs({x});
  const ProgramStatistics statistics = statistics_of(graph);
  EXPECT_EQ(statistics.steps, 8);
  EXPECT_EQ(statistics.kernels, 1);
  EXPECT_EQ(statistics.workspace_bytes, 2 * size_bytes(x.type()));
}

}  // namespace
}  // namespace adjoin
