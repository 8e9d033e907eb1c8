// The transforms of lambdas, and jit. The Python tests cover how they nest.
#include <cmath>

#include "support/devices.hpp"

namespace adjoin::test {
namespace {

using Values = std::vector<Value>;

constexpr double kClose = 1e-12;

Array vector_of(const std::vector<double>& elements) { return {{std::ssize(elements)}, elements}; }

class Functions : public DeviceTest {
 protected:
  std::vector<Array> call(const Function& function, const std::vector<Array>& arguments) const {
    require_f64();
    return jit(function, session())(arguments);
  }
};

TEST_P(Functions, GradientsComeBetweenTheValueAndAuxiliaryResults) {
  const auto loss = [](const Value& x, const Value& y) { return Values{sum(x * x * y), x > 1}; };
  const std::vector<Array> point = {vector_of({1, 2}), vector_of({3, 5})};
  const auto results = call(value_and_grad(loss, {.argnums = {1, 0}, .aux_count = 1}), point);
  ASSERT_EQ(results.size(), 4);
  EXPECT_TRUE(has_values(results[0], {23}));
  EXPECT_TRUE(has_values(results[1], {1, 4}));
  EXPECT_TRUE(has_values(results[2], {6, 20}));
  EXPECT_TRUE(has_values(results[3], {0, 1}));
  EXPECT_TRUE(has_values(call(grad(loss, {.aux_count = 1}), point)[0], {6, 20}));
}

TEST_P(Functions, ProductsAgreeWithTheMatrices) {
  const Function map = [](const Value& x) { return stack({x[0] * x[1], x[1] * x[1] * x[1]}); };
  const Function total = [&](const Value& x) { return sum(map(x)[0]); };
  const auto all = [&](const Value& x, const Value& v) {
    return Values{jacfwd(map)(x)[0],
                  jacrev(map)(x)[0],
                  jvp(map, {x}, {v}).tangents[0],
                  linearize(map, {x}).derivative({v})[0],
                  vjp(map, {x}).derivative({v})[0],
                  hessian(total)(x)[0],
                  hvp(total, {x}, {v})[0]};
  };
  const auto results = call(all, {vector_of({2, 3}), vector_of({1, 10})});
  const std::vector<std::vector<double>> expected = {
      {3, 2, 0, 27}, {3, 2, 0, 27}, {23, 270}, {23, 270}, {3, 272}, {0, 1, 1, 18}, {10, 181}};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(has_values(results[i], expected[i], kClose)) << "result " << i;
  }
}

TEST_P(Functions, CapturedValuesAreConstantsOfTheInnerTransformOnly) {
  const auto outer = [](const Value& x) {
    return x * grad([&](const Value& y) { return x * y * y; })(x)[0];
  };
  EXPECT_TRUE(has_values(call(vmap(grad(outer)), {vector_of({1, 2})})[0], {6, 24}));
}

TEST_P(Functions, VmapTakesAnyAxes) {
  const Function scaled = vmap([](const Values& x) { return Values{x[0] * x[1], x[1]}; },
                               {.in_axes = {-1, std::nullopt}, .out_axes = {0, std::nullopt}});
  const auto results =
      call(scaled, {array_of({2, 3}, {1, 2, 3, 4, 5, 6}, DType::F64), vector_of({1, 10})});
  EXPECT_TRUE(has_values(results[0], {1, 40, 2, 50, 3, 60}));
  EXPECT_TRUE(has_values(results[1], {1, 10}));
}

TEST_P(Functions, CustomRulesReplaceTheDerivative) {
  const Function doubling = custom_jvp([](const Value& x) { return exp(x); },
                                       [&](const Value& x, const Value& tangent) {
                                         const Value y = doubling(x)[0];
                                         return Values{y, 2 * y * tangent};
                                       });
  const Array half = Array::full({}, 0.5, DType::F64);
  EXPECT_TRUE(has_values(call(grad(grad(checkpoint(grad(doubling)))), {half})[0],
                         {8 * std::exp(0.5)}, kClose));

  const Function product = custom_vjp(
      [](const Value& x, const Value& y) { return x * y; },
      [](const Value& x, const Value& y) { return Values{x * y, y}; },
      [](const Value& y, const Value& cotangent) { return Values{7 * y * cotangent, {}}; });
  const auto gradients = call(grad(product, {.argnums = {0, 1}}), {half, half});
  EXPECT_TRUE(has_values(gradients[0], {3.5}));
  EXPECT_TRUE(has_values(gradients[1], {0}));
}

ADJOIN_TEST_ON_DEVICES(Functions);

TEST(Jit, KeepsTheProgramsUsedLast) {
  int traces = 0;
  const auto total = [&](const Value& x) {
    ++traces;
    return sum(x);
  };
  const Jitted jitted = jit(total, Session(), {.cache_size = 2});
  std::vector<int> counts;
  for (const int length : {1, 2, 1, 3, 1, 2}) {
    EXPECT_EQ(jitted(Array::full({length}, 1))[0].item<float>(), length);
    counts.push_back(traces);
  }
  EXPECT_EQ(counts, (std::vector{1, 2, 2, 3, 3, 4}));
}

TEST(FunctionTransforms, RefuseWhatDoesNotFit) {
  Graph graph;
  const Value x = graph.input("x", {3});
  const Function same = [](const Value& value) { return value; };
  EXPECT_THROW(same(x, x), ArgumentError);
  EXPECT_THROW(checkpoint(same)(Values()), ArgumentError);
  EXPECT_THROW(grad(same)(x), ShapeError);
  EXPECT_THROW(grad(same, {.argnums = {1}})(x), ArgumentError);
  EXPECT_THROW(jacfwd(same, {.aux_count = 1})(x), ArgumentError);
  EXPECT_THROW(jvp(same, {x}, {x[0]}), ShapeError);
  EXPECT_THROW(vjp(same, {x > 0}), DTypeError);
  EXPECT_THROW(vmap(same, {.size = 4})(x), ShapeError);
  EXPECT_THROW(vmap(same, {.in_axes = {0, 0}})(x), ArgumentError);
  // A refusal leaves no subgraph open.
  EXPECT_TRUE((x + 1).graph().is(graph));
}

}  // namespace
}  // namespace adjoin::test
