// What programs for different lengths share. tests/python/test_dynamic.py has the kinds of kernel.
#include "compiler/passes/dynamic_axes.hpp"

#include <algorithm>
#include <thread>

#include "support/devices.hpp"

namespace adjoin::test {
namespace {

constexpr std::int64_t kDepth = 24;

Program linear_program(std::int64_t rows, const Array& weight) {
  Graph graph;
  graph.set_outputs({matmul(graph.input("x", {rows, kDepth}), graph.param("w", weight.shape()))});
  Program program = Session().compile(graph, {.dynamic_axes = {{"x", {0}}}});
  program.set_param("w", weight);
  return program;
}

/// Whether the program multiplies by a matrix whose elements are all `number`.
testing::AssertionResult has_weight(const Program& program, double number) {
  const Array result = program.run({{"x", Array::full(program.inputs()[0].type.shape, 1)}})[0];
  return all_close(result, Array::full(result.shape(), number * kDepth));
}

TEST(DynamicAxes, FollowValuesButNotEqualExtents) {
  Graph graph;
  const Value x = graph.input("x", {3, 8, 8});
  const Value rows = reshape(x, {24, 8});
  const Value heads = permute_dims(reshape(rows, {3, 8, 2, 4}), {0, 2, 1, 3});
  const Value table = graph.param("table", {20, 8});
  const Value positions = table[Slice{0, 8}];
  const Value pooled = sum(x + positions, {.axes = Axes{1}});
  const compiler::FixedSpans spans(graph, {{1}});
  EXPECT_EQ(spans.of(ir::ref_of(rows)), 8);
  EXPECT_EQ(spans.of(ir::ref_of(heads)), 4);
  EXPECT_EQ(spans.of(ir::ref_of(positions)), 8);
  EXPECT_EQ(spans.of(ir::ref_of(table)), 0);
  EXPECT_EQ(spans.of(ir::ref_of(pooled)), 0);
}

TEST(DynamicAxes, APackedWeightIsSharedWhileAProgramHoldsIt) {
  const Array weight = Array::full({kDepth, 40}, 2);
  {
    const Program first = linear_program(33, weight);
    const Program second = linear_program(45, weight);
    EXPECT_EQ(first.statistics().reused_bytes, 0);
    EXPECT_EQ(second.statistics().reused_bytes, second.statistics().parameter_bytes);
    EXPECT_TRUE(has_weight(second, 2));
  }
  EXPECT_EQ(linear_program(33, weight).statistics().reused_bytes, 0);
}

TEST(DynamicAxes, AWeightThatWasWrittenToIsPackedAgain) {
  Array weight = Array::full({kDepth, 40}, 1);
  Program first = linear_program(33, weight);

  std::ranges::fill(weight.mutable_span<float>(), 2);
  const Program second = linear_program(34, weight);
  EXPECT_TRUE(has_weight(second, 2));

  Graph threes;
  threes.set_outputs({full(threes, weight.shape(), 3)});
  Session().compile(threes).run_into({}, {&weight, 1});
  const Program third = linear_program(35, weight);
  EXPECT_TRUE(has_weight(third, 3));

  std::fill_n(static_cast<float*>(weight.data()), weight.size(), 4);
  first.set_param("w", weight);
  EXPECT_TRUE(has_weight(first, 4));
  EXPECT_TRUE(has_weight(second, 2));
}

TEST(DynamicAxes, ThreadsRunDifferentLengthsAtOnce) {
  const Jitted centred =
      jit([](const Value& x) { return flip(cumulative_sum(x * 2), {0}) - max(x); }, Session(),
          {.cache_size = 4, .compile = {.dynamic_axes = {{"x0", {0}}}}});
  std::vector<std::jthread> threads;
  for (std::int64_t first = 40; first < 44; ++first) {
    threads.emplace_back([&centred, first] {
      for (std::int64_t length = first; length < 100; length += 7) {
        std::vector<double> expected;
        for (std::int64_t i = length; i > 0; --i)
          expected.push_back(static_cast<double>((2 * i) - 1));
        EXPECT_TRUE(has_values(centred(Array::full({length}, 1))[0], expected));
      }
    });
  }
}

}  // namespace
}  // namespace adjoin::test
