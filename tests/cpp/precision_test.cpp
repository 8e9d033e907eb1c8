// Half precision through the C++ interface. tests/python/test_precision.py checks it against NumPy.
#include "backends/cpu/cpu.hpp"
#include "compiler/compile.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

class HalfPrecision : public DeviceTest {};

TEST_P(HalfPrecision, FollowsThePolicyAndPins) {
  // f16 keeps the first of these fractions, and bf16 neither.
  constexpr double kNumber = 1 + 0x1p-9 + 0x1p-15;
  Graph graph;
  const Value x = graph.input("x", {16, 32});
  const Value ones = graph.param("ones", {32, 16});
  const Function product = [](const std::vector<Value>& factors) {
    return std::vector{matmul(factors[0], factors[1])};
  };
  graph.set_source("plain");
  const Value plain = matmul(x, ones);
  graph.set_source("pinned");
  graph.set_outputs({plain, pin_f32(matmul(x, ones)), pin_f32(product)({x, ones})[0]});

  const Session half(device(), {.precision = Precision::F16});
  const auto expect = [&](const CompileOptions& options, double rounded) {
    const auto filled = [](double number) { return Array::full({16, 16}, 32 * number); };
    const std::vector arguments = {Array::full({16, 32}, kNumber), Array::full({32, 16}, 1.0)};
    return all_close(run_in(half, graph, arguments, options),
                     {filled(rounded), filled(kNumber), filled(kNumber)});
  };
  EXPECT_TRUE(expect({}, 1 + 0x1p-9));
  EXPECT_TRUE(expect({.precision = Precision::F32}, kNumber));
  EXPECT_TRUE(expect({.policy = PrecisionPolicy{.products = Precision::BF16}}, 1));
  EXPECT_TRUE(expect({.policy = PrecisionPolicy{.pinned = {"plain"}}}, kNumber));
}

TEST_P(HalfPrecision, ScalesTheLossAndSkipsStepsThatOverflow) {
  const optim::LossScaled optimizer(optim::sgd(1, {.momentum = 0.5}),
                                    {.initial_scale = 0x1p47, .growth_interval = 2});
  // Each weight's gradient is 2^-26, from cotangents of 2^-30, which f16 takes for 0.
  const auto step = [&](const std::vector<Value>& arguments) {
    const std::vector<Value> state(arguments.begin() + 1, arguments.end());
    const Function loss = [&](const std::vector<Value>& weights) {
      const Value rows = matmul(full(weights[0].graph(), {16, 32}, 1.0, DType::F32), weights[0]);
      return std::vector{optim::scale_loss(sum(rows) * 0x1p-30, state)};
    };
    optim::Update update = optimizer.update(grad(loss)({arguments[0]}), state);
    update.state.insert(update.state.begin(), arguments[0] + update.updates[0]);
    return update.state;
  };
  const Jitted train = jit(step, Session(device(), {.precision = Precision::F16}));
  const Array start = Array::full({32, 16}, 0.0);
  std::vector<Array> arrays = optimizer.init(std::vector{start});
  arrays.insert(arrays.begin(), start);

  struct After {
    double weight, scale, skipped;
  };
  for (const After after : {After{0, 0x1p46, 1}, After{0, 0x1p45, 2}, After{-1, 0x1p45, 2},
                            After{-2.5, 0x1p46, 2}, After{-2.5, 0x1p45, 3}}) {
    arrays = train(arrays);
    EXPECT_EQ(to_doubles(arrays[0]).back(), after.weight * 0x1p-26);
    EXPECT_TRUE(has_values(arrays[1], {after.scale}));
    EXPECT_TRUE(has_values(arrays[3], {after.skipped}));
  }
}

ADJOIN_TEST_ON_DEVICES(HalfPrecision);

// A processor chooses one way of multiplying halves for each shape. This tries its others too.
TEST(CpuHalves, AreMultipliedAlikeInEveryWay) {
  Random random(1);
  for (const bool flag : {false, true}) {
    cpu::Target target = cpu::host_target();
    target.widens_beside_products = flag;
    target.has_fast_pair_fma = flag && target.has_pair_fma;
    const auto backend = cpu::open_backend(2, target);
    for (const DType half : {DType::F16, DType::BF16}) {
      Graph graph;
      const Value a = graph.input("a", {203, 38}, half);
      const Value b = graph.input("b", {38, 601}, half);
      graph.set_outputs({matmul(astype(a, DType::F32), astype(b, DType::F32))});
      const std::vector arguments = {random.array(a.shape(), half), random.array(b.shape(), half)};
      const Array result = Array::empty({203, 601}, DType::F32);
      const exec::Plan plan = compiler::compile(graph, *backend, {}).plan;
      ASSERT_EQ(plan.table_size(), 3);
      backend->runtime()->make_context(plan)->run(
          std::vector{arguments[0].data(), arguments[1].data(), result.data()});
      EXPECT_TRUE(all_close(result, ops::evaluate(graph, arguments)[0], {.absolute = 1e-4}));
    }
  }
}

}  // namespace
}  // namespace adjoin::test
