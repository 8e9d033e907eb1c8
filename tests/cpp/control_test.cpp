// Loops and branches from C++, by the scalar evaluator and compiled with and without optimisation.
// tests/python/test_control.py holds them against every transform.

#include "backends/cuda/transition.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"
#include "support/nvrtc.hpp"

namespace adjoin {
namespace {

using test::all_close;
using Values = std::vector<Value>;

class ControlFlow : public test::DeviceTest {
 protected:
  static Array floats(const Shape& shape, const std::vector<double>& elements) {
    return test::array_of(shape, elements, widest_float());
  }

  void expect_results(const Graph& graph, const std::vector<Array>& arguments,
                      const std::vector<Array>& expected) const {
    verify(graph);
    for (const std::vector<Array>& results :
         {ops::evaluate(graph, arguments), run(graph, arguments),
          run(graph, arguments, {.optimize = false})}) {
      ASSERT_EQ(results.size(), expected.size());
      for (std::size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(all_close(results[i], expected[i])) << "output " << i;
      }
    }
  }
};

TEST_P(ControlFlow, ScanEvaluatesAPolynomialAndItsGradient) {
  Graph graph;
  const Value x = graph.input("x", {}, widest_float());
  const Value coefficients = graph.input("coefficients", {3}, widest_float());
  const auto horner = [&](const Values& carry, const Values& coefficient) {
    return ScanResult{{(carry[0] * x) + coefficient[0]}, carry};
  };
  const auto [value, partials] = scan(horner, {zeros_like(x)}, {coefficients}, {.reverse = true});
  graph.set_outputs({value[0], partials[0]});
  expect_results(
      grad_with_loss(graph, {x, coefficients}),
      {floats({}, {2}), floats({3}, {3, 5, 7}), floats({}, {1})},
      {floats({}, {41}), floats({3}, {19, 7, 0}), floats({}, {33}), floats({3}, {1, 2, 4})});
}

TEST_P(ControlFlow, LoopsRunAsOftenAsTheyAreTold) {
  Graph graph;
  const Value x = graph.input("x", {}, widest_float());
  const auto is_small = [](const Values& carry) { return carry[0] < 100; };
  const auto grow = [&](const Value& carry) { return carry * x; };
  const auto add_index = [](const Value& i, const Values& carry) { return Values{carry[0] + i}; };
  graph.set_outputs(
      {while_loop(is_small, grow, {x})[0], while_loop(is_small, grow, {x}, {.max_steps = 2})[0],
       fori_loop(2, 5, add_index, {x})[0], fori_loop(1, astype(x, DType::I32), add_index, {x})[0]});
  expect_results(graph, {floats({}, {3})},
                 {floats({}, {243}), floats({}, {27}), floats({}, {12}), floats({}, {6})});
}

TEST_P(ControlFlow, WorkOnCapturedValuesStaysInItsBranch) {
  Graph graph;
  const Value table = graph.input("table", {2}, widest_float());
  const Value i = astype(graph.input("i", {}, widest_float()), DType::I64);
  graph.set_outputs(cond(
      i < 2, [&](const Values&) { return Values{take(table, i)}; },
      [&](const Values&) { return Values{sum(table)}; }));
  expect_results(graph, {floats({2}, {3, 4}), floats({}, {1})}, {floats({}, {4})});
  expect_results(graph, {floats({2}, {3, 4}), floats({}, {9})}, {floats({}, {7})});
}

TEST_P(ControlFlow, CarriesAreUpdatedInPlaceWhereThatIsSafe) {
  constexpr std::int64_t kSize = 5001;
  Graph graph;
  const Value x = graph.input("x", {kSize}, widest_float());
  const Value y = graph.input("y", {kSize}, widest_float());
  const auto step = [](const Value& i, const Values& c) {
    return Values{c[0] + (c[1] * 0.5),      flip(c[1], {0}),      c[3],
                  c[2] - sum(c[0]) / kSize, roll(c[4], 1, 0) + 1, scatter_add(c[5], {i}, 2)};
  };
  graph.set_outputs(fori_loop(0, 5, step, {x, y, x, y, x, y}));
  test::Random random(1);
  const std::vector<Array> arguments = {random.array({kSize}, widest_float()),
                                        random.array({kSize}, widest_float())};
  const double tolerance = has(DType::F64) ? 1e-12 : 1e-5;
  EXPECT_TRUE(
      all_close(run(graph, arguments), ops::evaluate(graph, arguments), {tolerance, tolerance}));

  const auto relax = [&](const Value& /*i*/, const Values& c) { return Values{tanh(c[0]) + y}; };
  graph.set_outputs(fori_loop(0, 5, relax, {x}));
  EXPECT_LT(session().compile(graph).statistics().workspace_bytes, kSize);
}

ADJOIN_TEST_ON_DEVICES(ControlFlow);

TEST(CudaControlFlow, TheKernelsBetweenStepsCompile) {
  test::expect_nvrtc_compiles({std::string(cuda::Transitions::source())});
}

}  // namespace
}  // namespace adjoin
