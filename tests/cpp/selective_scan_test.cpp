// The selective scan's kernels against its decomposition: on each device, and on simulated GPUs.
#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "compiler/compile.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"
#include "support/op_cases.hpp"
#include "support/simulated_gpu.hpp"

namespace adjoin::test {
namespace {

using Values = std::vector<Value>;

constexpr gpu::Target kWideGpu = {.shared_bytes = 48 << 10, .has_exp2 = true};
constexpr gpu::Target kNarrowGpu = {.subgroup_threads = 8, .workgroup_threads = 128};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Case {
  int64_t batch = 1;
  int64_t length = 1;
  int64_t channels = 1;
  int64_t groups = 1;
  int64_t state = 1;
  DType dtype = DType::F32;
  bool has_resets = false;

  Tolerance tolerance() const {
    return dtype == DType::F32 ? Tolerance{2e-5, 2e-5} : Tolerance{1e-12, 1e-12};
  }
};

std::string to_string(const Case& sizes) {
  return fmt::format("{} x {} x {}, {} groups, state {}", sizes.batch, sizes.length, sizes.channels,
                     sizes.groups, sizes.state);
}

/// Outputs: y, the final state, and the six gradients. Inputs: the six floats, the two cotangents,
/// and perhaps resets.
Example with_gradients(const Case& sizes) {
  Example e;
  e.dtype = sizes.dtype;
  const Shape steps = {sizes.batch, sizes.length, sizes.channels};
  const Shape shared = {sizes.batch, sizes.length, sizes.groups, sizes.state};
  const Shape state = {sizes.batch, sizes.channels, sizes.state};
  const Values primals = {e.data(steps, -1, 1),
                          e.data(steps, 0.01, 0.5),
                          e.data({sizes.channels, sizes.state}, -2, -0.1),
                          e.data(shared, -1, 1),
                          e.data(shared, -1, 1),
                          e.data(state, -1, 1)};
  const Values cotangents = {e.data(steps, -1, 1), e.data(state, -1, 1)};
  const Value resets =
      sizes.has_resets ? e.data({sizes.batch, sizes.length}, 0, 1) > 0.85 : Value();
  const auto scan = [&](const Values& x) {
    const auto [y, last] = nn::selective_scan(x[0], x[1], x[2], x[3], x[4], {x[5], resets});
    return Values{y, last};
  };
  auto [outputs, derivative] = vjp(scan, primals);
  for (const Value& gradient : derivative(cotangents)) outputs.push_back(gradient);
  e.graph.set_outputs(outputs);
  return e;
}

/// Whole and ragged tiles, stages and runs; several tiles in a slice, and runs in a checkpoint.
const std::vector<Case> kCases = {{1, 4, 2, 1, 3},
                                  {1, 32, 32, 1, 16},
                                  {2, 43, 14, 2, 5, DType::F64, true},
                                  {1, 9, 75, 1, 4, DType::F32, true},
                                  {1, 1, 3, 3, 1},
                                  {1, 45, 19, 1, 37}};

/// The first of two sequences overflows, and its outputs have no cotangent.
Example with_an_infinite_state() {
  Example e = with_gradients({1, 11, 5, 1, 5, DType::F32, true});
  e.arguments[0].mutable_span<float>()[7] = kInfinity;
  e.arguments[2].mutable_span<float>()[3] = -kInfinity;
  std::ranges::fill(e.arguments[6].mutable_span<float>().first(4 * 5), 0);
  std::ranges::fill(e.arguments[8].mutable_span<float>(), 0);
  e.arguments[8].mutable_span<float>()[4] = 1;
  return e;
}

class SelectiveScan : public DeviceTest {};

TEST_P(SelectiveScan, MatchesItsDecomposition) {
  for (const Case& sizes : kCases) {
    if (!has(sizes.dtype)) continue;
    const Example e = with_gradients(sizes);
    EXPECT_TRUE(all_close(run(e.graph, e.arguments), ops::evaluate(e.graph, e.arguments),
                          sizes.tolerance()))
        << to_string(sizes);
  }
  const Example e = with_an_infinite_state();
  EXPECT_TRUE(
      all_close(run(e.graph, e.arguments), ops::evaluate(e.graph, e.arguments), {2e-5, 2e-5}));
}

TEST_P(SelectiveScan, AndItsDecompositionMatchAScalarLoop) {
  const auto ramp = [](const Shape& shape, double start, double step) {
    std::vector<double> values(element_count(shape));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = start + (step * static_cast<double>(i));
    return array_of(shape, values);
  };
  const std::vector<Array> inputs = {ramp({1, 4, 2}, 0.1, 0.05), ramp({1, 4, 2}, 0.1, 0.02),
                                     ramp({2, 3}, -0.5, 0.1), ramp({1, 4, 3}, 0.1, 0.03),
                                     ramp({1, 4, 3}, 0.2, 0.04)};
  const auto at = [&](int input, int i) { return double{inputs[input].span<float>()[i]}; };
  std::vector<double> state(6);
  std::vector<double> y(8);
  for (int i = 0; i < 8; ++i) {
    for (int n = 0; n < 3; ++n) {
      double& element = state[(i % 2 * 3) + n];
      element *= std::exp(at(1, i) * at(2, (i % 2 * 3) + n));
      element += at(1, i) * at(3, (i / 2 * 3) + n) * at(0, i);
      y[i] += at(4, (i / 2 * 3) + n) * element;
    }
  }
  Example e;
  Values x;
  for (const Array& input : inputs) x.push_back(e.input(input));
  e.graph.set_outputs({nn::selective_scan(x[0], x[1], x[2], x[3], x[4]).y});
  EXPECT_TRUE(has_values(run(e.graph, inputs)[0], y, 1e-5));
  EXPECT_TRUE(has_values(ops::evaluate(e.graph, inputs)[0], y, 1e-5));
}

/// y, the final state and its derivative in the initial state, for one channel with b = c = 1.
Graph one_channel(const Array& x, const Array& delta, double a, const Array& resets) {
  Graph graph;
  const Value ones = full(graph, x.shape(), 1, DType::F32);
  const auto scan = [&](const Values& state) {
    const auto [y, last] = nn::selective_scan(graph.constant(x), graph.constant(delta),
                                              full(graph, {1, 1}, a, DType::F32), ones, ones,
                                              {state[0], graph.constant(resets)});
    return Values{y, last};
  };
  auto [outputs, derivative] = vjp(scan, {graph.input("state", {1, 1, 1}, DType::F32)});
  outputs.push_back(derivative({zeros_like(outputs[0]), ones_like(outputs[1])})[0]);
  graph.set_outputs(outputs);
  return graph;
}

TEST_P(SelectiveScan, HalvesItsStateAndThenHoldsIt) {
  for (const int64_t length : {5, 8, 9, 32, 33}) {
    std::vector<double> delta(length);
    std::fill_n(delta.begin(), 3, 1);
    std::vector<double> y = {1, 1.5};
    y.resize(length, 1.75);
    const Graph graph = one_channel(
        array_of({1, length, 1}, std::vector<double>(length, 1)), array_of({1, length, 1}, delta),
        -std::log(2.0), array_of({1, length}, std::vector<double>(length), DType::Bool));
    const std::vector<Array> results = run(graph, {array_of({1, 1, 1}, {0})});
    EXPECT_TRUE(has_values(results[0], y, 1e-6)) << length;
    EXPECT_TRUE(has_values(results[1], {1.75}, 1e-6)) << length;
    EXPECT_TRUE(has_values(results[2], {0.125}, 1e-6)) << length;
  }
}

TEST_P(SelectiveScan, AResetDropsAnInfiniteState) {
  const Graph graph = one_channel(array_of({1, 2, 1}, {kInfinity, 1}), array_of({1, 2, 1}, {1, 1}),
                                  -1, array_of({1, 2}, {0, 1}, DType::Bool));
  const std::vector<Array> results = run(graph, {array_of({1, 1, 1}, {0})});
  EXPECT_EQ(to_doubles(results[0]), (std::vector<double>{kInfinity, 1}));
  EXPECT_TRUE(has_values(results[2], {0}));
}

ADJOIN_TEST_ON_DEVICES(SelectiveScan);

TEST(GpuSelectiveScan, MatchesItsDecompositionWhenSimulated) {
  for (const Case& sizes : kCases) {
    const Example e = with_gradients(sizes);
    const std::vector<Array> expected = ops::evaluate(e.graph, e.arguments);
    for (const gpu::Target& target : {kWideGpu, kNarrowGpu}) {
      EXPECT_TRUE(
          all_close(SimulatedGpu(target).run(e.graph, e.arguments), expected, sizes.tolerance()))
          << to_string(sizes) << ", subgroups of " << target.subgroup_threads;
    }
  }
  const Example e = with_an_infinite_state();
  EXPECT_TRUE(all_close(SimulatedGpu(kWideGpu).run(e.graph, e.arguments),
                        ops::evaluate(e.graph, e.arguments), {2e-5, 2e-5}));
}

TEST(GpuSelectiveScan, HasAGradientThatKeepsLittle) {
  for (const int64_t state : {4, 16, 24, 64, 128}) {
    for (const gpu::Target& target : {kWideGpu, kNarrowGpu}) {
      Graph graph;
      const Shape steps = {1, 4096, 512};
      const Values inputs = {graph.input("x", steps), graph.input("delta", steps),
                             graph.input("a", {512, state}), graph.input("b", {1, 4096, state}),
                             graph.input("c", {1, 4096, state})};
      const auto loss = [](const Values& x) {
        return sum(square(nn::selective_scan(x[0], x[1], x[2], x[3], x[4]).y));
      };
      graph.set_outputs(grad(loss, {.argnums = {0, 1, 2, 3, 4}})(inputs));
      int64_t input_bytes = 0;
      for (const Value& input : inputs) input_bytes += size_bytes(input.type());

      SimulatedGpu gpu(target);
      const exec::Plan plan = compiler::compile(graph, gpu, {}).plan;
      EXPECT_LT(plan.arena_bytes + input_bytes, 4 * input_bytes) << state;
      const auto is_scan = [](const exec::Step& step) {
        return step.description.find("selective_scan_") != std::string::npos;
      };
      EXPECT_GE(std::ranges::count_if(plan.steps, is_scan), 2) << state;
    }
  }
}

}  // namespace
}  // namespace adjoin::test
