// Sessions and programs: binding, parameters, results, threads, and what bad input leaves behind.
#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <functional>
#include <thread>

#include "support/allocations.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "support/processes.hpp"

namespace adjoin {
namespace {

using test::all_close;
using test::allocations;
using test::array_of;
using test::counts_only_own;
using test::fails_with;
using test::has_values;
using test::Random;
using test::status_of_child;

/// tokens * (scale + offset), where the sum is work on parameters alone.
Graph scaling() {
  Graph graph("scaling");
  const Value tokens = graph.input("tokens", {3});
  const Value scale = graph.param("scale", {3});
  graph.set_outputs({tokens * (scale + graph.param("offset", {3}))});
  return graph;
}

Array three(double a, double b, double c) { return array_of({3}, {a, b, c}); }

/// Products, attention, a norm and long reductions, large enough to be shared among threads.
struct Layer {
  Layer() {
    Random random(7);
    const Value x = graph.input("x", {131, 96});
    const Value hidden = nn::gelu(matmul(x, graph.param("w", {96, 200})));
    const Value heads = reshape(hidden, {1, 5, 131, 40});
    graph.set_outputs({nn::attention(heads, heads, heads), nn::layer_norm(hidden), sum(hidden),
                       sum(hidden, {.axes = Axes{0}})});
    weights = random.array({96, 200}, DType::F32, -0.1, 0.1);
    input = random.array({131, 96});
  }

  Program compile(const Session& session) const {
    Program program = session.compile(graph);
    program.set_param("w", weights);
    return program;
  }

  Graph graph;
  Array weights;
  Array input;
};

class Programs : public test::DeviceTest {
 protected:
  Program ready_scaling() const {
    Program program = session().compile(scaling());
    program.set_params({{"scale", three(1, 2, 3)}, {"offset", three(1, 1, 1)}});
    return program;
  }

  /// Whether `program` gives what `ready_scaling` does.
  static testing::AssertionResult is_intact(const Program& program) {
    return has_values(program.run({{"tokens", three(1, 10, 100)}}).at(0), {2, 30, 400});
  }

  static Array on_device(const Array& array) { return device_put(array, device()); }
};

TEST_P(Programs, DescribeThemselves) {
  const Program program = session().compile(scaling());
  EXPECT_EQ(program.device(), device());
  ASSERT_EQ(program.inputs().size(), 1);
  EXPECT_EQ(program.inputs()[0].name, "tokens");
  ASSERT_EQ(program.params().size(), 2);
  EXPECT_EQ(program.params()[1].name, "offset");
  EXPECT_EQ(program.outputs(), (std::vector<TensorType>{{{3}, DType::F32}}));
  EXPECT_EQ(program.statistics().steps, 1);
  EXPECT_EQ(program.statistics().parameter_steps, 1);
  const std::string text = program.explain();
  for (const std::string& words : std::vector<std::string>{
           to_string(device()), "multiply", "add", "set_param of", "\"offset\"", "of workspace"}) {
    EXPECT_NE(text.find(words), std::string::npos) << words << " in\n" << text;
  }
}

TEST_P(Programs, RefuseBadInputs) {
  const Program program = ready_scaling();
  const Array good = three(1, 2, 3);
  const auto running = [&](const NamedArrays& inputs) {
    return [&program, inputs] { program.run(inputs); };
  };
  EXPECT_TRUE(fails_with<BindingError>(running({}), "missing input \"tokens\" (f32[3])"));
  EXPECT_TRUE(fails_with<BindingError>(running({{"tokesn", good}}), "did you mean \"tokens\"?"));
  EXPECT_TRUE(fails_with<BindingError>(running({{"tokens", good}, {"scale", good}}),
                                       "one of the program's parameters"));
  EXPECT_TRUE(fails_with<ShapeError>(running({{"tokens", Array::full({3, 1}, 0)}}),
                                     "expected f32[3] for input \"tokens\", got f32[3, 1]"));
  EXPECT_TRUE(
      fails_with<DTypeError>(running({{"tokens", Array::full({3}, 0, DType::F64)}}), "got f64[3]"));
  EXPECT_TRUE(fails_with<BindingError>([&] { program.run_positional(std::vector{good, good}); },
                                       "expected 1 input, got 2"));
  EXPECT_TRUE(
      fails_with<ShapeError>([&] { program.run_positional(std::vector{Array()}); }, "got f32[0]"));
  EXPECT_TRUE(is_intact(program));
}

TEST_P(Programs, RefuseBadParametersAndChangeNone) {
  Program program = session().compile(scaling());
  EXPECT_TRUE(
      fails_with<BindingError>([&] { is_intact(program); }, "missing parameters \"scale\""));
  program.set_param("offset", three(1, 1, 1));
  EXPECT_TRUE(fails_with<BindingError>([&] { is_intact(program); }, "missing parameter \"scale\""));
  program.set_param("scale", three(1, 2, 3));

  const Array other = three(9, 9, 9);
  const auto setting = [&](const std::string& name, const Array& value) {
    return [&, name, value] { program.set_params({{"offset", other}, {name, value}}); };
  };
  EXPECT_TRUE(fails_with<BindingError>(setting("scales", other), "did you mean \"scale\"?"));
  EXPECT_TRUE(fails_with<BindingError>(setting("tokens", other), "one of the program's inputs"));
  EXPECT_TRUE(fails_with<ShapeError>(setting("scale", Array::full({4}, 0)), "got f32[4]"));
  EXPECT_TRUE(
      fails_with<DTypeError>(setting("scale", Array::full({3}, 0, DType::I32)), "got i32[3]"));
  EXPECT_TRUE(fails_with<BindingError>([&] { program.set_param("ofset", other); }, "\"offset\"?"));
  EXPECT_TRUE(is_intact(program));
}

TEST_P(Programs, RedoWorkOnParametersWhenOneChanges) {
  Program program = ready_scaling();
  program.set_param("offset", three(0, 0, 5));
  EXPECT_TRUE(has_values(program.run({{"tokens", three(1, 1, 1)}})[0], {1, 2, 8}));
  program.set_param("scale", on_device(three(-1, -1, -1)));
  EXPECT_TRUE(has_values(program.run({{"tokens", three(1, 1, 1)}})[0], {-1, -1, 4}));
}

TEST_P(Programs, CopyBorrowedParameters) {
  Graph graph;
  const Value x = graph.input("x", {3});
  const Value direct = graph.param("direct", {3});
  const Value prepared = graph.param("prepared", {3});
  graph.set_outputs({x * direct, x * sqrt(prepared)});
  Program program = session().compile(graph);
  std::vector<float> memory = {1, 4, 9};
  const Array borrowed = Array::borrow({3}, std::span(memory));
  program.set_params({{"direct", borrowed}, {"prepared", borrowed}});
  memory.assign(3, 0);
  EXPECT_TRUE(all_close(program.run({{"x", three(1, 1, 1)}}), {three(1, 4, 9), three(1, 2, 3)}));
}

TEST_P(Programs, KeepOnlyTheParametersThatTheyReadOrSave) {
  Graph graph;
  const Value x = graph.input("x", {3});
  const Value direct = graph.param("direct", {3});
  const Value moved = graph.param("moved", {3});
  graph.set_outputs(
      {x * direct * sqrt(graph.param("computed", {3})), concat({x, x}) * concat({moved, moved})});
  Program program = session().compile(graph);
  const auto hand_over = [&](std::string_view name) {
    const auto owner = std::make_shared<Array>(on_device(three(4, 4, 4)));
    program.set_param(name, Array::adopt(owner->type(), {owner, owner->data()}, device()));
    return std::weak_ptr(owner);
  };
  const std::weak_ptr<Array> shared = hand_over("direct");
  // Saving can move elements back, and cannot undo arithmetic.
  EXPECT_TRUE(hand_over("moved").expired());
  EXPECT_FALSE(hand_over("computed").expired());
  EXPECT_FALSE(shared.expired());
  EXPECT_TRUE(has_values(program.run({{"x", three(1, 2, 3)}})[0], {8, 16, 24}));
  hand_over("direct");
  EXPECT_TRUE(shared.expired());
}

TEST_P(Programs, ReportAnIndexOutOfRangeAndCarryOn) {
  Graph graph;
  const Value table = graph.param("table", {3});
  const Value fixed = take(table, graph.param("fixed", {}, DType::I64));
  graph.set_outputs({take(table, graph.input("at", {100'000}, DType::I64)) + fixed});
  Program program = session().compile(graph);
  program.set_params({{"table", three(5, 6, 7)}, {"fixed", Array::full({}, 0, DType::I64)}});
  EXPECT_TRUE(fails_with<IndexError>(
      [&] {
        program.set_params({{"table", three(0, 0, 0)}, {"fixed", Array::full({}, 3, DType::I64)}});
      },
      "index 3 is out of range for an axis of extent 3"));

  Array at = Array::full({100'000}, -1, DType::I64);
  for (const int place : {0, 54'321, 99'999}) {
    at.mutable_span<std::int64_t>()[place] = -4;
    EXPECT_TRUE(
        fails_with<IndexError>([&] { program.run({{"at", at}}); }, "index -4 is out of range"));
    at.mutable_span<std::int64_t>()[place] = -1;
    EXPECT_TRUE(all_close(program.run({{"at", at}})[0], Array::full({100'000}, 12)));
  }
}

TEST_P(Programs, NeverOverwriteAResult) {
  Graph graph;
  const Value x = graph.input("x", {3});
  graph.set_outputs({x, x * 2, x * 2});
  const Program program = session().compile(graph);
  Array input = three(0, 0, 0);
  std::vector<std::vector<Array>> kept;
  for (const float number : {1.0F, 2.0F, 3.0F}) {
    input.mutable_span<float>()[0] = number;
    kept.push_back(program.run({{"x", input}}));
  }
  for (int i = 1; i <= 3; ++i) {
    EXPECT_TRUE(all_close(kept[i - 1], {three(i, 0, 0), three(2 * i, 0, 0), three(2 * i, 0, 0)}));
  }
}

TEST_P(Programs, RunIntoTheCallersMemory) {
  Graph graph;
  const Value x = graph.input("x", {3});
  graph.set_outputs({x * graph.param("w", {3}), x + 1});
  Program program = session().compile(graph);
  const Array weights = on_device(three(2, 2, 2));
  program.set_param("w", weights);

  std::vector<float> memory = {1, 2, 3, 0, 0, 0, 0, 0, 0, -1};
  const auto at = [&](int start) {
    return Array::borrow({3}, std::span(memory).subspan(start, 3));
  };
  const auto filling = [&](const std::vector<Array>& outputs) {
    return [&, outputs] { program.run_into({{"x", at(0)}}, outputs); };
  };
  EXPECT_TRUE(fails_with<BindingError>(filling({at(3)}), "expected 2 outputs, got 1"));
  EXPECT_TRUE(
      fails_with<ShapeError>(filling({at(3), Array::full({2}, 0)}), "output 1, got f32[2]"));
  EXPECT_TRUE(
      fails_with<DTypeError>(filling({Array::full({3}, 0, DType::I32), at(3)}), "output 0"));
  EXPECT_TRUE(fails_with<ArgumentError>(filling({at(5), at(3)}), "outputs 0 and 1 overlap"));
  EXPECT_TRUE(fails_with<ArgumentError>(filling({at(6), at(2)}), "output 1 overlaps input \"x\""));
  EXPECT_TRUE(fails_with<ArgumentError>(filling({weights, at(3)}), "overlaps parameter \"w\""));
  EXPECT_EQ(memory, (std::vector<float>{1, 2, 3, 0, 0, 0, 0, 0, 0, -1}));
  filling({at(6), at(3)})();
  EXPECT_EQ(memory, (std::vector<float>{1, 2, 3, 2, 3, 4, 2, 4, 6, -1}));
}

TEST_P(Programs, AllocateNothingInSteadyState) {
  counts_only_own = device().kind == DeviceKind::Vulkan || device().kind == DeviceKind::WebGpu;
  const Layer layer;
  const Program program = layer.compile(session());
  const std::vector<Array> inputs = {on_device(layer.input)};
  const NamedArrays named = {{"x", inputs[0]}};
  const std::int64_t at_start = allocations;
  const std::vector<Array> outputs = program.run(named);
  const std::int64_t after_first_run = allocations;
  ASSERT_GT(after_first_run, at_start);
  for (int i = 0; i < 3; ++i) {
    program.run_into(named, outputs);
    program.run_positional_into(inputs, outputs);
  }
  EXPECT_EQ(allocations, after_first_run);
}

TEST_P(Programs, AllocateNothingInLoopsAndBranches) {
  counts_only_own = device().kind == DeviceKind::Vulkan || device().kind == DeviceKind::WebGpu;
  using Values = std::vector<Value>;
  Graph graph;
  const auto step = [](const Value& i, const Values& carry) {
    return cond(
        i < 4, [](const Values& x) { return Values{x[0] + 1}; },
        [](const Values& x) { return Values{x[0] * 2}; }, carry);
  };
  graph.set_outputs(fori_loop(0, 8, step, {graph.input("x", {5000})}));
  const Program program = session().compile(graph);
  const std::vector<Array> inputs = {on_device(Array::full({5000}, 1))};
  const std::vector<Array> outputs = program.run_positional(inputs);
  const std::int64_t after_first_run = allocations;
  for (int i = 0; i < 3; ++i) program.run_positional_into(inputs, outputs);
  EXPECT_EQ(allocations, after_first_run);
  EXPECT_TRUE(all_close(outputs[0], Array::full({5000}, 80)));
}

TEST_P(Programs, SeeAllOldParametersOrAllNew) {
  constexpr std::int64_t kSize = 70'001;
  Graph graph;
  const Value x = graph.input("x", {kSize});
  const Value a = graph.param("a", {kSize});
  graph.set_outputs({(x + a) - (graph.param("b", {kSize}) * 0.5)});
  Program program = session().compile(graph);
  const auto set = [&](int number) {
    program.set_params(
        {{"a", Array::full({kSize}, number)}, {"b", Array::full({kSize}, 2 * number)}});
  };
  set(0);
  std::atomic<int> running = 8;
  std::vector<std::jthread> runners;
  for (int thread = 0; thread < 8; ++thread) {
    runners.emplace_back([&, thread] {
      const Array input = Array::full({kSize}, thread);
      for (int round = 0; round < 15; ++round) {
        EXPECT_TRUE(all_close(program.run({{"x", input}})[0], input));
      }
      --running;
    });
  }
  for (int number = 1; running > 0; ++number) set(number % 1000);
}

TEST_P(Programs, CallBackInOrderAndSurviveACallbackThatThrows) {
  std::vector<Array> seen;
  const auto record = [&](std::span<const Array> values) {
    if (values[0].span<float>()[0] < 0) throw std::domain_error("negative");
    seen.insert(seen.end(), values.begin(), values.end());
  };
  Graph graph;
  const Value x = graph.input("x", {3});
  const Value doubled = x * 2;
  debug::callback(record, {doubled + 1});
  debug::callback(record, {x, doubled});
  debug::callback(record, {x});
  graph.set_outputs({doubled});
  const Program program = session().compile(graph);
  EXPECT_NE(program.explain().find("host callback"), std::string::npos);

  EXPECT_THROW(program.run({{"x", three(-5, 0, 0)}}), std::domain_error);
  EXPECT_TRUE(has_values(program.run({{"x", three(1, 2, 3)}})[0], {2, 4, 6}));
  program.run({{"x", three(0, 0, 0)}});
  ASSERT_EQ(seen.size(), 8);
  seen.resize(4);
  EXPECT_TRUE(all_close(seen, {three(3, 5, 7), three(1, 2, 3), three(2, 4, 6), three(1, 2, 3)}));
}

TEST_P(Programs, OutliveTheirSessionAndTheirResultsOutliveThem) {
  const Layer layer;
  const std::vector<Array> expected = layer.compile(session()).run({{"x", layer.input}});
  const Program program = layer.compile(Session(device()));
  EXPECT_TRUE(all_close(program.run({{"x", layer.input}}), expected));
}

TEST_P(Programs, RespectTheMemoryLimit) {
  const Session limited(device(), {.memory_limit = 10'000});
  EXPECT_TRUE(
      fails_with<MemoryError>([&] { limited.compile(Layer().graph); }, "memory_limit of 10000"));
  Program program = limited.compile(scaling());
  program.set_params({{"scale", three(1, 2, 3)}, {"offset", three(1, 1, 1)}});
  EXPECT_TRUE(is_intact(program));
}

TEST_P(Programs, MoveArraysToTheDeviceAndBack) {
  for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{33, 7}}) {
    const Array host = Random(1).array(shape, DType::I16, -999, 999);
    const Array moved = on_device(host);
    EXPECT_EQ(moved.device(), device());
    EXPECT_EQ(on_device(moved).data(), moved.data());
    EXPECT_EQ(device_put(moved, Device::cpu()).to_vector<std::int16_t>(),
              host.to_vector<std::int16_t>());
  }
}

ADJOIN_TEST_ON_DEVICES(Programs);

TEST(Sessions, RefuseAbsentDevicesAndBadOptions) {
  EXPECT_EQ(devices().front().device, Device::cpu());
  for (const Device absent : {Device::cuda(999), Device::vulkan(999), Device{DeviceKind::Cpu, 1}}) {
    EXPECT_THROW(Session{absent}, DeviceError);
    EXPECT_THROW(device_put(three(1, 2, 3), absent), DeviceError);
  }
  const auto opening = [](const SessionOptions& options) {
    return [=] { Session(Device::cpu(), options).threads(); };
  };
  EXPECT_TRUE(fails_with<ArgumentError>(opening({.threads = -1}), "got -1"));
  EXPECT_TRUE(fails_with<ArgumentError>(opening({.threads = 1'000'000}), "got 1000000"));
  EXPECT_TRUE(fails_with<ArgumentError>(opening({.memory_limit = -5}), "got -5"));
  EXPECT_THROW(Session().compile(Graph()), GraphError);
  EXPECT_GE(Session().threads(), 1);
}

TEST(Sessions, GiveTheSameBitsForEveryThreadCount) {
  const Layer layer;
  const auto run_on = [&](int threads) {
    return layer.compile(Session(Device::cpu(), {.threads = threads})).run({{"x", layer.input}});
  };
  const std::vector<Array> expected = run_on(1);
  for (const int threads : {2, 3}) EXPECT_TRUE(all_close(run_on(threads), expected));
}

TEST(Sessions, IgnoreTheCallersRoundingMode) {
  Graph graph;
  graph.set_outputs({graph.input("x", {3}) + 1});
  const Program program = Session().compile(graph);
  const Array x = three(0x1p-30, -0x1p-30, 1);
  std::fesetround(FE_UPWARD);
  const std::vector<Array> results = program.run({{"x", x}});
  const volatile float tiny = 0x1p-30F;
  const volatile float callers_sum = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(has_values(results[0], {1, 1, 2}));
  EXPECT_GT(callers_sum + 0, 1);
}

TEST(Sessions, CompileOnSeveralThreadsAtOnce) {
  const Session session;
  std::vector<std::jthread> compilers;
  for (int thread = 0; thread < 4; ++thread) {
    compilers.emplace_back([&, thread] {
      for (int round = 0; round < 4; ++round) {
        const int factor = 2 + ((thread + round) % 3);
        Graph graph;
        graph.set_outputs({graph.input("x", {3}) * factor});
        EXPECT_TRUE(has_values(session.compile(graph).run({{"x", three(1, 0, -1)}})[0],
                               {1.0 * factor, 0, -1.0 * factor}));
      }
    });
  }
}

TEST(Sessions, RunAndCompileAfterFork) {
  const Layer layer;
  const Session session(Device::cpu(), {.threads = 2});
  const Program program = layer.compile(session);
  const std::vector<Array> expected = program.run({{"x", layer.input}});
  const int status = status_of_child([&] {
    const bool runs = all_close(program.run({{"x", layer.input}}), expected);
    const bool compiles = has_values(
        test::run_in(session, scaling(), {three(1, 2, 3), three(1, 1, 1), three(1, 1, 1)})[0],
        {2, 4, 6});
    return runs && compiles;
  });
  EXPECT_EQ(status, 0);
}

TEST(Sessions, RunAfterForkWhileAnotherThreadRuns) {
  Graph graph;
  graph.set_outputs({graph.input("x", {3}) * 2});
  const Program program = Session().compile(graph);
  const auto runs = [&] { return has_values(program.run({{"x", three(1, 2, 3)}})[0], {2, 4, 6}); };
  ASSERT_TRUE(runs());
  const std::jthread runner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) program.run({{"x", three(0, 0, 0)}});
  });
  for (int round = 0; round < 200; ++round) ASSERT_EQ(status_of_child(runs), 0);
}

}  // namespace
}  // namespace adjoin
