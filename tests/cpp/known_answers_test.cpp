// Results worked out by hand, each standing for a kind of fault. All run fused and unfused.
#include <cmath>
#include <cstdlib>
#include <limits>

#include "support/devices.hpp"

namespace adjoin::test {
namespace {

using enum DType;
using std::int64_t;
using Arrays = std::vector<Array>;
using Numbers = std::vector<double>;
using Values = std::vector<Value>;
using Unary = std::function<Value(const Value&)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Repeats make a short case longer than any vector, and put each number in every lane.
constexpr int kRepeats = 37;

Numbers repeated(const Numbers& numbers, int times) {
  Numbers result;
  for (int i = 0; i < times; ++i) result.insert(result.end(), numbers.begin(), numbers.end());
  return result;
}

Array vector_of(const Numbers& numbers, DType dtype = F32) {
  return array_of({std::ssize(numbers)}, numbers, dtype);
}

using test::graph_of;

Graph graph_of(const Array& x, const Unary& function) {
  return graph_of(Arrays{x}, [&](const Values& inputs) { return Values{function(inputs[0])}; });
}

Array ones_like(const Array& x) { return Array::full(x.shape(), 1, x.dtype()); }

class KnownAnswers : public DeviceTest {
 protected:
  /// Checks the graph's last outputs, one for each of `expected`.
  void expect(const Graph& graph, const Arrays& arguments, const std::vector<Numbers>& expected,
              double tolerance = 0) const {
    for (const bool optimize : {true, false}) {
      const Arrays results = run(graph, arguments, {.optimize = optimize});
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(
            has_values(results[results.size() - expected.size() + i], expected[i], tolerance))
            << "result " << i << (optimize ? ", fused" : ", unfused");
      }
    }
  }

  void expect_values(const Unary& function, const Numbers& points, const Numbers& expected,
                     double tolerance = 0) const {
    for (const int times : {1, kRepeats}) {
      const Array x = vector_of(repeated(points, times));
      expect(graph_of(x, function), {x}, {repeated(expected, times)}, tolerance);
    }
  }

  /// The derivative of an elementwise function, in both modes.
  void expect_slopes(const Unary& function, const Numbers& points, const Numbers& expected,
                     double tolerance = 0) const {
    for (const int times : {1, kRepeats}) {
      const Array x = vector_of(repeated(points, times));
      const Graph graph = graph_of(x, function);
      expect(jvp(graph, {"x0"}), {x, ones_like(x)}, {repeated(expected, times)}, tolerance);
      expect(grad(graph, {"x0"}), {x, ones_like(x)}, {repeated(expected, times)}, tolerance);
    }
  }

  /// The second derivative of an elementwise function, in all four orders of modes.
  void expect_curvatures(const Unary& function, const Numbers& points, const Numbers& expected,
                         double tolerance = 0) const {
    const Array x = vector_of(points);
    using Transform = Graph (*)(const Graph&, const std::vector<Variable>&);
    const std::vector<Transform> modes = {jvp, grad};
    for (const Transform inner : modes) {
      Graph first = inner(graph_of(x, function), {"x0"});
      first.set_outputs({first.outputs().back()});
      for (const Transform outer : modes) {
        expect(outer(first, {"x0"}), {x, ones_like(x), ones_like(x)}, {expected}, tolerance);
      }
    }
  }
};

// Derivatives

TEST_P(KnownAnswers, HessianVectorProducts) {
  const Array x = vector_of({1, 2, 3, 4}, F64);
  const Graph squares = hvp(graph_of(x, [](const Value& v) { return sum(v * v); }), {"x0"});
  EXPECT_EQ(squares.inputs().size(), 2);
  EXPECT_EQ(squares.inputs()[1].name(), "tangent_x0");
  EXPECT_EQ(squares.outputs().size(), 4);
  expect(squares, {x, vector_of({0.5, -0.25, 1, -1.5}, F64)},
         {{30}, {2, 4, 6, 8}, {-6}, {1, -0.5, 2, -3}}, 1e-12);

  const Array y = vector_of({0.5, -1, 2}, F64);
  expect(hvp(graph_of(y, [](const Value& v) { return sum(pow(v, 4)); }), {"x0"}),
         {y, vector_of({1, 0.25, -0.5}, F64)}, {{3, 3, -24}}, 1e-9);

  const Array half = Array::full({}, 0.5, F64);
  const double t = std::tanh(0.5);
  expect(hvp(graph_of(half, [](const Value& v) { return tanh(v); }), {"x0"}),
         {half, ones_like(half)}, {{t}, {1 - t * t}, {1 - t * t}, {-2 * t * (1 - t * t)}}, 1e-12);
}

TEST_P(KnownAnswers, TheBranchNotTakenAddsNothing) {
  const Unary root = [](const Value& x) { return where(x > 4, sqrt(x), 3 * x); };
  expect_slopes(root, {-1, 0, 16}, {3, 3, 0.125});
  expect_curvatures(root, {-1, 0, 16}, {0, 0, -1.0 / 256});
  expect_slopes([](const Value& x) { return where(x > 9, 5, x * x); }, {3, 10}, {6, 0});
  const Unary activations = [](const Value& x) {
    const Value y = log(x);
    const Value all =
        nn::gelu(y) + nn::gelu(y, true) + nn::silu(y) + nn::sigmoid(y) + nn::softplus(y);
    return where(x > 4, all + nn::relu(y), 3 * x);
  };
  expect_slopes(activations, {-1, 0}, {3, 3});
}

TEST_P(KnownAnswers, PowersOfZero) {
  const Arrays at = {vector_of({0, 3}), Array::full({}, 2)};
  const Graph graph = graph_of(at, [](const Values& x) { return Values{sum(pow(x[0], x[1]))}; });
  const Array one = Array::full({}, 1);
  expect(grad(graph, {"x1"}), {at[0], at[1], one}, {{9 * std::log(3)}}, 1e-5);
  expect(jvp(graph, {"x1"}), {at[0], at[1], one}, {{9 * std::log(3)}}, 1e-5);
  expect(grad(graph, {"x0"}), {at[0], Array::full({}, 0), one}, {{0, 0}});
}

TEST_P(KnownAnswers, Kinks) {
  expect_slopes(nn::relu, {-1, 0, 2}, {0, 0, 1});
  expect_slopes([](const Value& x) { return abs(x); }, {-1, 0, 2}, {-1, 0, 1});
  expect_slopes([](const Value& x) { return maximum(x, 1); }, {0, 1, 2}, {0, 0.5, 1});
  const Array x = vector_of({7, 2, 7});
  const Graph graph = graph_of(x, [](const Value& v) { return max(v); });
  expect(grad(graph, {"x0"}), {x, Array::full({}, 1)}, {{0.5, 0, 0.5}});
  expect(jvp(graph, {"x0"}), {x, vector_of({1, 10, 100})}, {{50.5}});
}

TEST_P(KnownAnswers, SmoothFunctionsHaveNoKinks) {
  expect_slopes(nn::softplus, {0, 200, -200}, {0.5, 1, 0});
  expect_curvatures(nn::softplus, {0, 200, -200}, {0.25, 0, 0});
  const Array x = vector_of({1e30, 1e30, -kInfinity});
  const Graph graph = graph_of(x, [](const Value& v) { return nn::logsumexp(v); });
  expect(hvp(graph, {"x0"}), {x, vector_of({1, 0, 0})}, {{0.5, 0.5, 0}, {0.5}, {0.25, -0.25, 0}});
}

TEST_P(KnownAnswers, RepeatedIndicesAddTheirGradients) {
  const Arrays at = {vector_of({4, 5, 6}), vector_of({2, 0, 2}, I64), vector_of({1, 10, 100})};
  const Graph graph =
      graph_of(at, [](const Values& x) { return Values{sum(take(x[0], x[1]) * x[2])}; });
  expect(grad(graph, {"x0"}), {at[0], at[1], at[2], Array::full({}, 1)}, {{10, 0, 101}});
}

TEST_P(KnownAnswers, Gelu) {
  const Unary exact = [](const Value& x) { return nn::gelu(x); };
  expect_values(exact, {0, 1, -2, 12, -30}, {0, 0.8413447, -0.0455003, 12, 0}, 1e-6);
  expect_slopes(exact, {0, 1, 3, 1e30, -1e30}, {0.5, 1.083315, 1.011946, 1, 0}, 1e-6);
  expect_curvatures(exact, {0, 1e30, -1e30}, {0.7978846, 0, 0}, 1e-6);
  const Unary approximate = [](const Value& x) { return nn::gelu(x, true); };
  expect_values(approximate, {1, -2, 12, -30}, {0.8411920, -0.0454023, 12, 0}, 1e-6);
  expect_slopes(approximate, {12, -30, 1e30, -1e30}, {1, 0, 1, 0}, 1e-6);
  expect_curvatures(approximate, {0, 1e30, -1e30}, {0.7978846, 0, 0}, 1e-6);
}

// Floating point

TEST_P(KnownAnswers, InfinitiesFollowIeee) {
  expect_values([](const Value& x) { return isnan(subtract(x, x)); }, {kInfinity, 2}, {1, 0});
  expect_values([](const Value& x) { return exp(x); }, {95, -kInfinity}, {kInfinity, 0});
  expect_values(nn::silu, {-120, 120, 1}, {0, 120, 0.7310586}, 1e-6);
  expect_slopes(nn::silu, {-120, 120, kInfinity, -kInfinity}, {0, 1, 1, 0});
  expect_values(nn::sigmoid, {-kInfinity, 0, kInfinity, kNan}, {0, 0.5, 1, kNan});
  expect_values(nn::softplus, {-kInfinity, 0, 200, kNan}, {0, std::log(2), 200, kNan}, 1e-6);
  expect_values(nn::relu, {-kInfinity, 2, kNan}, {0, 2, kNan});
}

TEST_P(KnownAnswers, SoftmaxFamily) {
  const double ln3 = std::log(3);
  const Array x = array_of(
      {4, 2}, {1000, 1000 + ln3, -kInfinity, 5, -kInfinity, -kInfinity, kInfinity, 0}, F64);
  const Graph graph = graph_of(Arrays{x}, [](const Values& v) {
    return Values{nn::softmax(v[0]), nn::log_softmax(v[0][Slice{0, 2}]), nn::logsumexp(v[0]),
                  nn::logsumexp(v[0][Slice{0, 0}], 0)};
  });
  expect(graph, {x},
         {{0.25, 0.75, 0, 1, kNan, kNan, kNan, kNan},
          {std::log(0.25), std::log(0.75), -kInfinity, 0},
          {1000 + std::log(4), 5, -kInfinity, kInfinity},
          {-kInfinity, -kInfinity}},
         1e-12);
}

TEST_P(KnownAnswers, Norms) {
  const Array halves = vector_of({600, -800}, F16);
  expect(graph_of(halves, [](const Value& x) { return nn::rms_norm(x); }), {halves},
         {{0.8485, -1.1314}}, 1e-3);
  // The mean of the squares, less the square of the mean, would lose this variance.
  const Arrays at = {vector_of({9999, 10001}), vector_of({2, 3}), vector_of({10, 20})};
  expect(graph_of(at, [](const Values& x) { return Values{nn::layer_norm(x[0], x[1], x[2], 3)}; }),
         at, {{9, 21.5}});
}

TEST_P(KnownAnswers, MaskedKeysAreIgnored) {
  // The second query has every key masked.
  Arrays at = {array_of({1, 1, 2, 1}, {1, 1}), array_of({1, 1, 3, 1}, {0, std::log(3), 200}),
               array_of({1, 1, 3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1}),
               array_of({2, 3}, {1, 1, 0, 0, 0, 0}, Bool)};
  const Graph graph = graph_of(
      at, [](const Values& x) { return Values{nn::attention(x[0], x[1], x[2], {.mask = x[3]})}; });
  expect(graph, at, {{0.25, 0.75, 0, 0, 0, 0}}, 1e-6);
  at.push_back(array_of({1, 1, 2, 3}, {0, 1, 0, 1, 2, 3}));
  expect(grad(graph, {"x0", "x1", "x2"}), at,
         {{0.1875 * std::log(3), 0}, {-0.1875, 0.1875, 0}, {0, 0.25, 0, 0, 0.75, 0, 0, 0, 0}},
         1e-6);
}

TEST_P(KnownAnswers, AttentionSkipsWholeBlocksOfMaskedKeys) {
  Random random(1);
  const Arrays at = {random.array({1, 1, 1, 5}), random.array({1, 1, 300, 5}),
                     random.array({1, 1, 300, 3})};
  const Graph graph = graph_of(at, [](const Values& x) {
    const Value last = equal(arange(x[0].graph(), 300), 299);
    const Value never = full(x[0].graph(), {}, -kInfinity);
    return Values{nn::attention(x[0], x[1], x[2], {.mask = last}),
                  nn::attention(x[0], x[1], x[2], {.bias = where(last, 0, never)}),
                  nn::attention(x[0], x[1], x[2], {.bias = never})};
  });
  const Numbers v = to_doubles(at[2]);
  const Numbers last_row(v.end() - 3, v.end());
  expect(graph, at, {last_row, last_row, {0, 0, 0}}, 1e-6);
}

TEST_P(KnownAnswers, CausalAndWindowedAttentionAverageTheirKeys) {
  const Arrays at = {Array::full({1, 1, 5, 2}, 0), Array::full({1, 1, 3, 2}, 1),
                     array_of({1, 1, 3, 1}, {2, 4, 12})};
  const Graph graph = graph_of(at, [](const Values& x) {
    return Values{nn::attention(x[0], x[1], x[2], {.causal = true}),
                  nn::attention(x[0], x[1], x[2], {.window = 1}),
                  nn::attention(x[0], x[1], x[2], {.causal = true, .window = 1})};
  });
  expect(graph, at, {{2, 3, 6, 6, 6}, {3, 6, 8, 12, 0}, {2, 3, 8, 12, 0}}, 1e-5);
}

TEST_P(KnownAnswers, NanWinsAMaximumFromEveryPosition) {
  Arrays at;
  std::vector<Numbers> expected;
  for (int64_t n = 1; n <= 40; ++n) {
    Numbers rows(n * n);
    for (int64_t i = 0; i < n * n; ++i)
      rows[i] = i % n == i / n ? kNan : static_cast<double>(i % n);
    at.push_back(array_of({n, n}, rows));
    expected.emplace_back(n, kNan);
    expected.emplace_back(n, kNan);
  }
  const Graph graph = graph_of(at, [](const Values& matrices) {
    Values results;
    for (const Value& x : matrices) {
      results.push_back(max(x, {.axes = Axes{1}}));
      results.push_back(min(x, {.axes = Axes{0}}));
    }
    return results;
  });
  expect(graph, at, expected);
}

TEST_P(KnownAnswers, HalvesAccumulateInF32) {
  Numbers signs(1024, 256);
  std::fill(signs.begin() + 512, signs.end(), -256);
  const Arrays at = {Array::full({1024}, 256, F16), vector_of(signs, F16)};
  expect(graph_of(at, [](const Values& x) { return Values{matmul(x[0], x[1]), sum(x[1])}; }), at,
         {{0}, {0}});
}

TEST_P(KnownAnswers, LongSumsStayAccurateAlongEveryAxis) {
  const Arrays at = {Array::full({3, 200000}, 0.3), Array::full({200000, 3}, 0.3)};
  const Graph graph = graph_of(at, [](const Values& x) {
    return Values{sum(x[0], {.axes = Axes{1}}), sum(x[1], {.axes = Axes{0}})};
  });
  expect(graph, at, {Numbers(3, 60000), Numbers(3, 60000)}, 1);
}

TEST_P(KnownAnswers, ConstantsKeepEveryBit) {
  Random random(1);
  const Arrays at = {random.array({kRepeats}, F32), random.array({kRepeats}, F64)};
  std::vector<Numbers> expected(3);
  for (const float x : at[0].span<float>()) expected[0].push_back(x * static_cast<float>(1.0 / 7));
  for (const double x : at[1].span<double>()) expected[1].push_back(x * (1.0 / 7));
  for (const double x : at[1].span<double>()) expected[2].push_back(x / 7);
  const Graph graph = graph_of(
      at, [](const Values& x) { return Values{x[0] * (1.0 / 7), x[1] * (1.0 / 7), x[1] / 7}; });
  expect(graph, at, expected);
}

// Integers, shapes and memory

TEST_P(KnownAnswers, IntegerDivisionFollowsNumPyFoldedOrNot) {
  const Arrays at = {vector_of({-9, 9, -9, 5}, I32), vector_of({4, -4, -4, 0}, I32)};
  const Graph graph = graph_of(at, [&](const Values& x) {
    const Value a = x[0].graph().constant(at[0]);
    const Value b = x[0].graph().constant(at[1]);
    return Values{floor_divide(x[0], x[1]), x[0] % x[1], floor_divide(a, b), a % b};
  });
  expect(graph, at, {{-3, -3, 2, 0}, {3, -3, -1, 0}, {-3, -3, 2, 0}, {3, -3, -1, 0}});
}

TEST_P(KnownAnswers, AProductOfNothingIsZero) {
  const Numbers bias = {1, 2, 3, 4, 5};
  const Arrays at = {Array::empty({2, 0}), Array::empty({0, 5}), vector_of(bias)};
  const Graph graph = graph_of(
      at, [](const Values& x) { return Values{matmul(x[0], x[1]), matmul(x[0], x[1]) + x[2]}; });
  expect(graph, at, {Numbers(10, 0), repeated(bias, 2)});
}

TEST_P(KnownAnswers, OffsetsPassTwoToTheThirtyFirst) {
  constexpr int64_t kRows = 65537;
  constexpr int64_t kColumns = 32768;
  // Pages that are never written all share one page of zeros.
  const std::shared_ptr<void> zeros(std::calloc(kRows, kColumns), std::free);
  ASSERT_NE(zeros, nullptr);
  static_cast<std::uint8_t*>(zeros.get())[kRows * kColumns - 5] = 9;
  const Array x = Array::borrow({{kRows, kColumns}, U8}, zeros.get());
  Numbers expected(kRows, 0);
  expected.back() = 9;
  const Graph graph = graph_of(x, [](const Value& v) { return sum(v, {.axes = Axes{1}}); });
  try {
    EXPECT_TRUE(has_values(run(graph, {x})[0], expected));
  } catch (const MemoryError& error) {
    if (std::string_view(error.what()).find("holds at most") == std::string_view::npos) throw;
    GTEST_SKIP() << error.what();
  }
}

TEST_P(KnownAnswers, AConstantIndexOutOfRangeIsAnErrorFoldedOrNot) {
  const Array x = vector_of({1, 2, 3});
  const Graph graph = graph_of(
      x, [](const Value& v) { return take(v, v.graph().constant(vector_of({0, 3}, I64))); });
  EXPECT_THROW(run(graph, {x}), IndexError);
  EXPECT_THROW(run(graph, {x}, {.optimize = false}), IndexError);
}

TEST_P(KnownAnswers, ResultsOutliveLaterRuns) {
  const Program program =
      session().compile(graph_of(Array::empty({}), [](const Value& x) { return x * 2; }));
  Arrays kept;
  for (const int x : {1, 2, 3}) kept.push_back(program.run({{"x0", Array::full({}, x)}})[0]);
  for (const int x : {1, 2, 3}) EXPECT_TRUE(has_values(kept[x - 1], {2.0 * x}));
}

ADJOIN_TEST_ON_DEVICES(KnownAnswers);

TEST(NeuralNetworkArguments, AreChecked) {
  Graph graph;
  const Value x = graph.input("x", {1, 2, 3, 4});
  const Value row = graph.input("row", {5});
  EXPECT_THROW(nn::softmax(x, 4), ShapeError);
  EXPECT_THROW(nn::logsumexp(x, -5), ShapeError);
  EXPECT_THROW(nn::gelu(Value()), GraphError);
  EXPECT_THROW(nn::layer_norm(x, row), ShapeError);
  EXPECT_THROW(nn::layer_norm(x, {}, row), ShapeError);
  EXPECT_THROW(nn::layer_norm(sum(x)), ShapeError);
  EXPECT_THROW(nn::rms_norm(x, {}, -1), ArgumentError);
  EXPECT_THROW(nn::rms_norm(x, Graph().input("other", {4})), GraphError);
  EXPECT_THROW(nn::attention(x[0], x[0], x[0]), ShapeError);
  EXPECT_THROW(nn::attention(x, matrix_transpose(x), x), ShapeError);
  EXPECT_THROW(nn::attention(x, x, x, {.mask = sum(x)}), DTypeError);
  EXPECT_THROW(nn::attention(x, x, x, {.bias = sum(x) > 0}), DTypeError);
  EXPECT_THROW(nn::attention(x, x, x, {.bias = row}), ShapeError);
  EXPECT_THROW(nn::attention(x, x, x, {.window = -1}), ArgumentError);
  EXPECT_THROW(nn::attention(x, x, x, {.scale = kNan}), ArgumentError);
}

}  // namespace
}  // namespace adjoin::test
