// The derivative transforms: their interface, and cases with known answers.

#include <cmath>

#include "ir/graph.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

using Function = std::function<Value(const Value&)>;
using Numbers = std::vector<double>;

Array vector_of(const Numbers& values) {
  return array_of({std::ssize(values)}, values, DType::F64);
}

Array scalar_of(double value) { return array_of({}, {value}, DType::F64); }

/// `function` of one f64 input, "x".
Graph trace(const Function& function, const Shape& shape) {
  Graph graph;
  graph.set_outputs({function(graph.input("x", shape, DType::F64))});
  return graph;
}

std::vector<std::string> input_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Value& input : graph.inputs()) names.emplace_back(input.name());
  return names;
}

enum class Mode : std::uint8_t { Forward, Reverse };

/// The derivative of an elementwise function. It differentiates a subgraph, as nesting does.
Function slope_of(const Function& function, Mode mode) {
  return [=](const Value& x) {
    Graph body = x.graph().subgraph("body");
    body.set_outputs({function(body.input("x", x.shape(), x.dtype()))});
    const Graph derivative = mode == Mode::Forward ? jvp(body, {"x"}) : grad(body, {"x"});
    return x.graph().call(derivative, std::vector{x, ones_like(x)}).back();
  };
}

Value rosenbrock(const Value& x) {
  const Value head = x[Slice{.stop = -1}];
  return sum((100 * pow(x[Slice{.start = 1}] - pow(head, 2), 2)) + pow(1 - head, 2));
}

class Derivatives : public DeviceTest {
 protected:
  /// Checks every output, from the scalar evaluator and from the device.
  void expect_outputs(const Graph& graph, const std::vector<Array>& arguments,
                      const std::vector<Numbers>& expected, double tolerance = 1e-12) const {
    verify(graph);
    for (const std::vector<Array>& outputs :
         {ops::evaluate(graph, arguments), run(graph, arguments)}) {
      ASSERT_EQ(outputs.size(), expected.size());
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        EXPECT_TRUE(has_values(outputs[i], expected[i], tolerance)) << "output " << i;
      }
    }
  }

  /// Checks the first derivative in both modes, and the second in all four orders.
  void expect_slopes(const Function& function, const Numbers& points, const Numbers& first,
                     const Numbers& second) const {
    Graph graph;
    const Value x = graph.input("x", {std::ssize(points)}, DType::F64);
    std::vector<Value> outputs;
    for (const Mode inner : {Mode::Forward, Mode::Reverse}) {
      const Function slope = slope_of(function, inner);
      outputs.insert(outputs.end(), {slope(x), slope_of(slope, Mode::Forward)(x),
                                     slope_of(slope, Mode::Reverse)(x)});
    }
    graph.set_outputs(outputs);
    expect_outputs(graph, {vector_of(points)}, {first, second, second, first, second, second});
  }

  /// Checks the gradient of a scalar function, and its tangent along 1, 2, 3...
  void expect_gradient(const Function& function, const Numbers& point,
                       const Numbers& gradient) const {
    const Graph graph = trace(function, {std::ssize(point)});
    expect_outputs(grad(graph, {"x"}), {vector_of(point), scalar_of(1)}, {gradient});
    Numbers direction;
    double tangent = 0;
    for (const double slope : gradient) {
      direction.push_back(static_cast<double>(direction.size() + 1));
      tangent += slope * direction.back();
    }
    Graph forward = jvp(graph, {"x"});
    forward.set_outputs({forward.outputs()[1]});
    expect_outputs(forward, {vector_of(point), vector_of(direction)}, {{tangent}});
  }
};

TEST_P(Derivatives, HessianVectorProductOfSquares) {
  const Graph graph = hvp(trace([](const Value& x) { return sum(x * x); }, {4}), {"x"});
  EXPECT_EQ(input_names(graph), (std::vector<std::string>{"x", "tangent_x"}));
  expect_outputs(graph, {vector_of({1, 2, 3, 4}), vector_of({0.5, -0.25, 1, -1.5})},
                 {{30}, {2, 4, 6, 8}, {-6}, {1, -0.5, 2, -3}});
}

TEST_P(Derivatives, HessianVectorProductOfFourthPowers) {
  expect_outputs(hvp(trace([](const Value& x) { return sum(pow(x, 4)); }, {3}), {"x"}),
                 {vector_of({0.5, -1, 2}), vector_of({1, 0.25, -0.5})},
                 {{17.0625}, {0.5, -4, 32}, {-16.5}, {3, 3, -24}});
}

TEST_P(Derivatives, HessianVectorProductOfARankZeroInput) {
  const double t = std::tanh(0.5);
  const double slope = 1 - (t * t);
  expect_outputs(hvp(trace([](const Value& x) { return tanh(x); }, {}), {"x"}),
                 {scalar_of(0.5), scalar_of(1)}, {{t}, {slope}, {slope}, {-2 * t * slope}});
}

TEST_P(Derivatives, HessianVectorProductOfRosenbrockIsOneKernel) {
  constexpr std::int64_t kLength = 37;
  Random random(1);
  const std::vector arguments{random.array({kLength}, DType::F64),
                              random.array({kLength}, DType::F64)};
  const Numbers x = to_doubles(arguments[0]);
  const Numbers v = to_doubles(arguments[1]);
  Numbers expected(kLength, 0);
  for (std::int64_t i = 0; i + 1 < kLength; ++i) {
    expected[i] += (((1200 * x[i] * x[i]) - (400 * x[i + 1]) + 2) * v[i]) - (400 * x[i] * v[i + 1]);
    expected[i + 1] += (200 * v[i + 1]) - (400 * x[i] * v[i]);
  }
  Graph graph = hvp(trace(rosenbrock, Shape{kLength}), {"x"});
  graph.set_outputs({graph.outputs().back()});
  expect_outputs(graph, arguments, {expected}, 1e-10);
  EXPECT_LE(count_ops(graph, "multiply_or_zero"), 3);
  EXPECT_EQ(session().compile(graph).statistics().steps, 1);
}

TEST_P(Derivatives, HessianVectorProductCouplesSeveralVariables) {
  Graph graph;
  const Value w = graph.param("w", {}, DType::F64);
  const Value x = graph.input("x", {}, DType::F64);
  graph.set_outputs({x * x * w, x + w});
  // The arguments are x, the tangents of w and of x, then w.
  expect_outputs(hvp(graph, {w, x}), {scalar_of(3), scalar_of(10), scalar_of(100), scalar_of(2)},
                 {{18}, {9}, {12}, {1290}, {600}, {460}});
}

TEST_P(Derivatives, TheBranchNotTakenAddsNothing) {
  expect_slopes([](const Value& x) { return where(x > 4, sqrt(x), 3 * x); }, {-1, 0, 16},
                {3, 3, 0.125}, {0, 0, -1.0 / 256});
  expect_slopes([](const Value& x) { return where(x > 0, x * log(x), x * x); }, {-2, 0, 1},
                {-4, 0, 1}, {2, 2, 1});
  expect_slopes([](const Value& x) { return where(equal(x, 0), x, (x + 1) / x); }, {0, 2},
                {1, -0.25}, {0, 0.25});
  expect_slopes([](const Value& x) { return where(x < 1, exp(exp(x)), pow(x, 1.5)); }, {10000},
                {150}, {0.0075});
  expect_slopes([](const Value& x) { return where(x > 9, 5, x * x); }, {3, 10}, {6, 0}, {2, 0});
}

TEST_P(Derivatives, PowersAreFlatWhereTheyShouldBe) {
  const auto in_exponent = [](const Value& p) {
    return sum(pow(p.graph().constant(vector_of({0, 3})), p));
  };
  expect_gradient(in_exponent, {2}, {9 * std::log(3.0)});

  Graph graph;
  graph.set_outputs({pow(graph.input("x", {2}, DType::F64), graph.param("p", {2}, DType::F64))});
  expect_outputs(grad(graph, {"x"}), {vector_of({0, 0}), vector_of({1, 1}), vector_of({0, 1})},
                 {{0, 1}});
}

TEST_P(Derivatives, KinksShareOrGiveZero) {
  expect_gradient([](const Value& x) { return max(x); }, {7, 2, 7}, {0.5, 0, 0.5});
  expect_gradient([](const Value& x) { return min(x); }, {7, 2, 7}, {0, 1, 0});
  expect_slopes([](const Value& x) { return maximum(x, 1); }, {0, 1, 2}, {0, 0.5, 1}, {0, 0, 0});
  expect_slopes([](const Value& x) { return minimum(x, x); }, {1}, {1}, {0});
  expect_slopes([](const Value& x) { return abs(x); }, {-2, 0, 2}, {-1, 0, 1}, {0, 0, 0});
  expect_slopes(nn::relu, {-2, 0, 2}, {0, 0, 1}, {0, 0, 0});
}

TEST_P(Derivatives, SmoothFunctionsAreExact) {
  expect_slopes(nn::softplus, {0}, {0.5}, {0.25});
  const Numbers points{0, 1, 3};
  Numbers first;
  Numbers second;
  for (const double x : points) {
    const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::acos(-1.0));
    first.push_back((std::erfc(-x / std::sqrt(2.0)) / 2) + (x * density));
    second.push_back((2 - (x * x)) * density);
  }
  expect_slopes([](const Value& x) { return nn::gelu(x); }, points, first, second);
}

TEST_P(Derivatives, RepeatedIndicesAccumulate) {
  const auto weighted = [](const Value& x) {
    const Value indices = x.graph().constant(array_of({3}, {2, 0, 2}, DType::I32));
    return sum(take(x, indices) * x.graph().constant(vector_of({1, 10, 100})));
  };
  expect_gradient(weighted, {4, 5, 6}, {10, 0, 101});
}

TEST_P(Derivatives, LayoutOperationsRouteCotangents) {
  const auto by_position = [](const Value& x) {
    return sum(x * (arange(x.graph(), x.size()) + 1));
  };
  expect_gradient([&](const Value& x) { return by_position(x[Slice{.start = -2, .step = -2}]); },
                  {1, 1, 1, 1, 1}, {0, 2, 0, 1, 0});
  expect_gradient([&](const Value& x) { return by_position(pad(x, {{1, 2}}, x[0])); }, {1, 1},
                  {12, 3});
  expect_gradient([&](const Value& x) { return by_position(concat({x, ones_like(x), x})); }, {1, 1},
                  {6, 8});
  expect_gradient([](const Value& x) { return sum(x[Slice{.stop = 0}]); }, {1, 1}, {0, 0});
}

TEST_P(Derivatives, StopGradientAndBarrierChangeNoValue) {
  expect_slopes([](const Value& x) { return x * stop_gradient(x); }, {3}, {3}, {0});
  const auto guarded = [](const Value& x) {
    const std::vector<Value> copies = barrier({x * x, x > 0, ones_like(x), x});
    return copies[0] * copies[2] * copies[3];
  };
  expect_slopes(guarded, {2}, {12}, {12});
}

TEST_P(Derivatives, CapturesAreConstantsOfTheInnerDerivative) {
  // d/dx of x * (d/dy of x * y) is 2x. Confusing the two perturbations would give 4x.
  const auto nested = [](const Value& x) {
    return x * slope_of([&](const Value& y) { return x * y; }, Mode::Reverse)(x);
  };
  expect_slopes(nested, {3}, {6}, {2});
}

TEST_P(Derivatives, OutputsComeInTheirStatedOrder) {
  Graph graph;
  const Value x = graph.input("x", {2}, DType::F64);
  const Value unused = graph.input("unused", {}, DType::F64);
  graph.set_outputs({x * x, x > 2});
  const Array point = vector_of({2, 3});
  const Array weights = vector_of({1, 10});
  expect_outputs(grad_with_loss(graph, {unused, x}), {point, scalar_of(0), weights},
                 {{4, 9}, {0, 1}, {0}, {4, 60}});
  expect_outputs(jvp(graph, {x}), {point, scalar_of(0), weights},
                 {{4, 9}, {0, 1}, {4, 60}, {0, 0}});
}

TEST_P(Derivatives, AChainOfAHundredThousandNodes) {
  const auto chain = [](Value x) {
    for (int i = 0; i < 50000; ++i) x = (x * -1) + 0.25;
    return x;
  };
  expect_outputs(grad_with_loss(trace(chain, {3}), {"x"}),
                 {vector_of({1, 2, 3}), vector_of({4, 5, 6})}, {{1, 2, 3}, {4, 5, 6}});
}

ADJOIN_TEST_ON_DEVICES(Derivatives);

TEST(Transforms, AddedNamesThatClashGetASuffix) {
  const Graph graph = trace([](const Value& x) { return sin(x); }, {});
  EXPECT_EQ(input_names(jvp(jvp(graph, {"x"}), {"x"})),
            (std::vector<std::string>{"x", "tangent_x", "tangent_x_1"}));
  EXPECT_EQ(input_names(grad(grad(graph, {"x"}), {"x"})),
            (std::vector<std::string>{"x", "d_output", "d_output_1"}));
}

TEST(Transforms, RefuseWhatCannotBeDifferentiated) {
  Graph graph;
  const Value x = graph.input("x", {2});
  const Value count = graph.input("count", {}, DType::I32);
  EXPECT_THROW(jvp(graph, {x}), GraphError);
  graph.set_outputs({x * x});
  EXPECT_THROW(grad(graph, {"y"}), BindingError);
  EXPECT_THROW(grad(graph, {x, "x"}), BindingError);
  EXPECT_THROW(grad(graph, {x * x}), GraphError);
  EXPECT_THROW(grad(graph, {Graph().input("x", {2})}), GraphError);
  EXPECT_THROW(grad(graph, {count}), DTypeError);
  EXPECT_THROW(hvp(graph, {x}), ShapeError);
  graph.set_outputs({count});
  EXPECT_THROW(grad(graph, {x}), DTypeError);
}

TEST(Transforms, EffectsRunOnceOnPrimalValues) {
  Numbers seen;
  const auto observed = [&](const Value& x) {
    debug::callback(
        [&](std::span<const Array> values) { seen.push_back(values[0].item<double>()); }, {x * x});
    return sin(x);
  };
  const Graph graph = trace(observed, {});
  for (const Graph& derivative : {jvp(graph, {"x"}), grad(graph, {"x"}), hvp(graph, {"x"})}) {
    ops::evaluate(derivative, std::vector{scalar_of(3), scalar_of(1)});
  }
  EXPECT_EQ(seen, (Numbers{9, 9, 9}));
}

TEST(Transforms, AMissingRuleIsAnErrorThatNamesTheOperation) {
  ir::OpDef custom = ops::kNegative;
  custom.name = "custom";
  const Graph graph = trace([&](const Value& x) { return ir::apply(custom, {x}); }, {});
  const auto refusal = [&]() -> std::string {
    try {
      grad(graph, {"x"});
    } catch (const UnsupportedError& error) {
      return error.what();
    }
    return "nothing was thrown";
  };
  custom.transpose = nullptr;
  EXPECT_EQ(refusal(), "cannot differentiate custom in reverse mode: it has no transpose rule");
  custom.jvp = nullptr;
  EXPECT_EQ(refusal(), "cannot differentiate custom: it has no jvp rule");
}

TEST(Transforms, CompositesFallBackOnTheirDecomposition) {
  const ir::OpDef triple{
      .name = "triple",
      .family = ir::Family::Composite,
      .infer = ops::kNegative.infer,
      .decompose = [](const ir::Call& call) { return std::vector{3 * call.operands[0]}; }};
  ir::OpDef linear_triple = triple;
  linear_triple.jvp = ops::kNegative.jvp;  // The same operation, on the tangent.

  for (const ir::OpDef* op : {&triple, &std::as_const(linear_triple)}) {
    const Graph graph = trace([&](const Value& x) { return ir::apply(*op, {x * x}); }, {});
    const Graph gradient = grad_with_loss(graph, {"x"});
    EXPECT_TRUE(
        has_values(ops::evaluate(gradient, std::vector{scalar_of(2), scalar_of(1)})[1], {12}));
    EXPECT_EQ(count_ops(gradient, "triple"), op->jvp == nullptr ? 0 : 1);
  }
}

}  // namespace
}  // namespace adjoin::test
