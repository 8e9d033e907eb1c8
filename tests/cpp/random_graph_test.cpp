// Fused, unfused and evaluated results agree on random graphs. For a longer hunt, set
// ADJOIN_TEST_SEEDS to how many graphs to try, and ADJOIN_TEST_FIRST_SEED to where to start.
#include "support/random_graph.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "ops/evaluator.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

/// Sums cancel, so an element's error is measured against the largest element of its array.
testing::AssertionResult agree(const std::vector<Array>& actual, const std::vector<Array>& expected,
                               double single = 1e-4) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    double largest = 1;
    for (const double element : to_doubles(expected[i])) {
      largest = std::max(largest, std::abs(element));
    }
    const double precision = expected[i].dtype() == DType::F64 ? 1e-11 : single;
    testing::AssertionResult result =
        all_close(actual.at(i), expected[i], {.absolute = precision * largest});
    if (!result) return result << ", in output " << i;
  }
  return testing::AssertionSuccess();
}

class RandomGraphs : public DeviceTest {
 protected:
  void check(const RandomGraph& example, bool varies_threads) const {
    const auto& [graph, arguments] = example;
    const std::vector<Array> expected = ops::evaluate(graph, arguments);
    const std::vector<Array> fused = run(graph, arguments);
    EXPECT_TRUE(agree(fused, expected)) << "fused";
    EXPECT_TRUE(agree(run(graph, arguments, {.optimize = false}), expected)) << "unfused";
    if (!varies_threads) return;
    for (const int threads : {1, 3}) {
      EXPECT_TRUE(
          all_close(run_in(Session(device(), {.threads = threads}), graph, arguments), fused))
          << threads << " threads";
    }
  }
};

TEST_P(RandomGraphs, AgreeWithTheEvaluator) {
  const std::uint64_t first = setting("ADJOIN_TEST_FIRST_SEED", 0);
  const std::uint64_t count = setting("ADJOIN_TEST_SEEDS", 120);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const RandomGraph example = random_graph(seed, widest_float());
    // One graph's text is enough for a failure, and the seed reproduces the others.
    SCOPED_TRACE("seed " + std::to_string(seed) +
                 (HasFailure() ? "" : "\n" + to_string(example.graph)));
    EXPECT_NO_THROW(check(example, device() == Device::cpu() && seed % 8 == 0));
  }
}

TEST_P(RandomGraphs, AgreeWithDynamicAxes) {
  if (device() != Device::cpu()) GTEST_SKIP() << "only the CPU's kernels take sizes";
  const std::uint64_t first = setting("ADJOIN_TEST_FIRST_SEED", 2000);
  const std::uint64_t count = setting("ADJOIN_TEST_SEEDS", 80);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const auto [graph, arguments] = random_graph(seed, widest_float());
    Random random(seed);
    CompileOptions options;
    for (const Value& input : graph.inputs()) {
      for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
        if (random.chance(0.6)) options.dynamic_axes[std::string(input.name())].push_back(axis);
      }
    }
    EXPECT_TRUE(agree(run(graph, arguments, options), ops::evaluate(graph, arguments)));
  }
}

// Each factor has a relative error of at most the unit roundoff, and few products follow each
// other.
TEST_P(RandomGraphs, StayCloseAtHalfPrecision) {
  constexpr double kRoundoffs = 16;
  const std::uint64_t first = setting("ADJOIN_TEST_FIRST_SEED", 1000);
  const std::uint64_t count = setting("ADJOIN_TEST_SEEDS", 60);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const auto [graph, arguments] = random_graph(seed, widest_float());
    const bool is_f16 = seed % 3 != 0;
    const CompileOptions options{.optimize = seed % 8 != 0,
                                 .precision = is_f16 ? Precision::F16 : Precision::BF16};
    EXPECT_TRUE(agree(run(graph, arguments, options), ops::evaluate(graph, arguments),
                      kRoundoffs * (is_f16 ? 0x1p-11 : 0x1p-8)));
  }
}

// Random graphs seldom repeat a step, which is what makes indices and kernels grow without bound.
TEST_P(RandomGraphs, LongChainsOfOneStepAgree) {
  const std::vector<std::function<Value(const Value&)>> steps = {
      [](const Value& x) { return reshape(matrix_transpose(x), x.shape()); },
      [](const Value& x) { return reshape(matrix_transpose(reshape(x, {-1, 2})), x.shape()); },
      [](const Value& x) { return reshape(matrix_transpose(flip(x, {1})), x.shape()); },
      [](const Value& x) { return concat({x[Slice{1}], x[Slice{0, 1}]}); },
      [](const Value& x) { return x + slice(pad(x, {{0, 0}, {1, 0}}), {{}, {0, -1}}); },
      [](const Value& x) { return take(x, max(x, {.axes = Axes{1}}) % 6) + x; },
  };
  Random random(1);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    SCOPED_TRACE(i);
    Graph graph;
    Value x = graph.input("x", {6, 35}, DType::I32);
    for (int repeat = 0; repeat < 80; ++repeat) x = steps[i](x);
    graph.set_outputs({x});
    check({graph, {random.array(x.shape(), x.dtype(), -1000, 1000)}}, false);
  }
}

TEST_P(RandomGraphs, ColumnsMayCrossTheEdgesOfAView) {
  Random random(1);
  Graph graph;
  const Value x = graph.input("x", {21, 10}, DType::I32);
  std::vector<Value> outputs;
  for (const Value& view :
       {flip(x, {1}), matrix_transpose(x), pad(x[Slice{0, -1}], {{0, 1}, {0, 0}})}) {
    for (const std::int64_t rows : {2, 3, 7}) {
      outputs.push_back(sum(reshape(view, {rows, -1}), {.axes = Axes{0}}));
    }
  }
  graph.set_outputs(outputs);
  check({graph, {random.array(x.shape(), x.dtype(), -1000, 1000)}}, false);
}

ADJOIN_TEST_ON_DEVICES(RandomGraphs);

}  // namespace
}  // namespace adjoin::test
