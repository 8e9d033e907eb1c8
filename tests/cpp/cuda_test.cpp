// What is particular to the CUDA back end: library products, replay, and device memory.
#include <thread>

#include "backends/cuda/cuda.hpp"
#include "backends/cuda/product.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

TEST(CudaProducts, ReadInPlaceOnlyWhatTheLibraryCan) {
  const auto reads = [](Shape shape, std::vector<int64_t> strides) {
    return cuda::is_library_operand({0, {std::move(shape)}, 0, std::move(strides)});
  };
  EXPECT_TRUE(reads({3, 5}, {9, 1}));
  EXPECT_TRUE(reads({3, 5}, {1, 3}));
  EXPECT_TRUE(reads({1, 5}, {0, 7}));
  EXPECT_TRUE(reads({2, 4, 3, 5}, {60, 15, 5, 1}));
  EXPECT_TRUE(reads({2, 4, 3, 5}, {0, 0, 5, 1}));
  EXPECT_FALSE(reads({3, 5}, {0, 1}));
  EXPECT_FALSE(reads({3, 5}, {10, 2}));
  EXPECT_FALSE(reads({3, 5}, {-5, 1}));
  EXPECT_FALSE(reads({2, 3, 5}, {-15, 5, 1}));
  EXPECT_FALSE(reads({2, 4, 3, 5}, {60, 5, 20, 1}));
}

TEST(CudaDevices, AnAbsentOneIsADeviceError) {
  const int absent = static_cast<int>(cuda::devices().size());
  EXPECT_THROW(cuda::open_runtime(absent), DeviceError);
  EXPECT_THROW(cuda::open_backend(absent), DeviceError);
}

class Cuda : public DeviceTest {
 protected:
  /// Enough steps to be recorded, with products at both ends and on a parameter.
  static Graph layers() {
    Graph graph;
    Value x = graph.input("x", {5, 12});
    const Value w = graph.param("w", {12, 12});
    for (int layer = 0; layer < 5; ++layer) x = nn::layer_norm(tanh(matmul(x, w)));
    graph.set_outputs({matmul(x, w), x * 2});
    return graph;
  }

  static testing::AssertionResult is_right(const std::vector<Array>& results, const Graph& graph,
                                           const std::vector<Array>& arguments) {
    return all_close(results, ops::evaluate(graph, arguments), {1e-4, 1e-4});
  }

  Array weights() { return random.array({12, 12}, DType::F32, -0.3, 0.3); }

  Random random{3};
};

TEST_P(Cuda, MultipliesViewsInFullPrecision) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    Graph graph;
    const Value a = graph.input("a", {3, 2, 67, 130}, dtype);
    const Value b = graph.input("b", {3, 2, 130, 72}, dtype);
    const Value left = a[1][1];
    const Value right = b[2][0];
    graph.set_outputs({
        matmul(a, b),
        matmul(a, right),
        matmul(left, b),
        matmul(matrix_transpose(b), matrix_transpose(a)),
        matmul(left, matrix_transpose(a[0][0])),
        matmul(matrix_transpose(right), b[0][0]),
        matmul(slice(left, {{1, 66}, {3, 100}}), slice(right, {{5, 102}, {1, 70}})),
        matmul(slice(left, {{0, 67, 2}}), flip(right, {1})),
        matmul(permute_dims(a, {1, 0, 2, 3}), permute_dims(b, {1, 0, 2, 3})),
        matmul(left[5], right),
        matmul(left, matrix_transpose(right)[7]),
        concat({matmul(a[0][1], right), matmul(a[2][1], b[1][1])}),
    });
    const std::vector<Array> inputs = {random.array(a.shape(), dtype, -1, 1),
                                       random.array(b.shape(), dtype, -1, 1)};
    // TF32 would be off by about 1e-3.
    const double tolerance = dtype == DType::F32 ? 2e-5 : 1e-13;
    EXPECT_TRUE(
        all_close(run(graph, inputs), ops::evaluate(graph, inputs), {tolerance, tolerance}));
  }
}

TEST_P(Cuda, FollowsAddressesThatMoveAfterRecording) {
  const Graph graph = layers();
  Program program = session().compile(graph);
  Array w;
  Array x;
  std::vector<std::vector<Array>> kept;
  for (int turn = 0; turn < 24; ++turn) {
    if (turn % 9 == 0) program.set_param("w", w = weights());
    if (turn == 0 || turn > 12) x = device_put(random.array({5, 12}), device());
    std::vector<Array> results = program.run({{"x", x}});
    ASSERT_TRUE(is_right(results, graph, {device_put(x, Device::cpu()), w})) << "turn " << turn;
    // Holding results keeps the pool from handing their addresses out again.
    if (turn > 4) kept.push_back(std::move(results));
  }
}

TEST_P(Cuda, FollowsAddressesThatRestAndMoveAgain) {
  // Many steps read the small input, and one the large.
  Graph graph;
  const Value small = graph.input("small", {40});
  const Value large = graph.input("large", {500, 40});
  Value y = reshape(sum(large, {.axes = Axes{0}}), {1, 40});
  for (int i = 0; i < 5; ++i)
    y = tanh(matmul(y, graph.constant(random.array({40, 40}, DType::F32, -0.1, 0.1))) + small);
  graph.set_outputs({y});
  const Program program = session().compile(graph);
  std::vector<std::vector<Array>> kept;
  for (const int runs : {3, 1, 1, 40, 1, 40}) {
    const std::vector<Array> inputs = {random.array({40}),
                                       random.array({500, 40}, DType::F32, -0.1, 0.1)};
    kept.push_back({device_put(inputs[0], device()), device_put(inputs[1], device())});
    const std::vector<Array> first = program.run_positional(kept.back());
    ASSERT_TRUE(is_right(first, graph, inputs));
    for (int run = 1; run < runs; ++run)
      ASSERT_TRUE(all_close(program.run_positional(kept.back()), first));
  }
}

TEST_P(Cuda, GivesTheSameBitsWhateverTheAlignment) {
  Program program = session().compile(layers());
  program.set_param("w", weights());
  const Array x = random.array({5, 12});
  const std::vector<Array> expected = program.run({{"x", x}});

  const std::shared_ptr<exec::Runtime> runtime = cuda::open_runtime(0);
  const std::shared_ptr<void> memory = runtime->allocate(1024);
  for (const int offset : {0, 0, 0, 1, 1, 1, 2, 3, 0}) {
    const auto view = [&](int first) {
      return Array::borrow(x.type(), static_cast<float*>(memory.get()) + first + offset, device());
    };
    runtime->upload(view(0).data(), x.data(), x.size_bytes());
    const std::vector<Array> outputs = {view(64), view(128)};
    program.run_into({{"x", view(0)}}, outputs);
    EXPECT_TRUE(all_close(outputs, expected)) << "offset " << offset;
  }
}

TEST_P(Cuda, ReplaysAroundCallbacksAndFaults) {
  const Graph inner = layers();
  Graph graph;
  const Value table = graph.input("table", {7, 12});
  const Value rows = graph.input("rows", {5}, DType::I64);
  const Value w = graph.constant(weights());
  const Value middle = graph.call(inner, std::vector{take(table, rows), w})[0];
  std::vector<Array> seen;
  debug::callback([&](std::span<const Array> values) { seen.push_back(values[0]); }, {middle});
  graph.set_outputs({middle, graph.call(inner, std::vector{middle, w})[0]});

  const Program program = session().compile(graph);
  NamedArrays inputs = {{"table", random.array({7, 12})}};
  for (int turn = 0; turn < 8; ++turn) {
    inputs["rows"] = array_of({5}, {0, 1, 2, 3, turn == 5 ? 7.0 : turn % 7}, DType::I64);
    if (turn == 5) {
      EXPECT_THROW(program.run(inputs), IndexError);
    } else {
      const Array result = program.run(inputs)[0];
      EXPECT_TRUE(all_close(seen.back(), result));
    }
  }
  EXPECT_EQ(seen.size(), 7);
}

TEST_P(Cuda, RecordsAndRunsFromSeveralThreads) {
  const Graph graph = layers();
  Program program = session().compile(graph);
  const Array w = weights();
  program.set_param("w", w);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&, x = random.array({5, 12})] {
      const std::vector<Array> first = program.run({{"x", x}});
      EXPECT_TRUE(is_right(first, graph, {x, w}));
      for (int turn = 0; turn < 50; ++turn) EXPECT_TRUE(all_close(program.run({{"x", x}}), first));
    });
  }
}

TEST_P(Cuda, ReusesMemoryAndSurvivesRunningOut) {
  const std::shared_ptr<exec::Runtime> runtime = cuda::open_runtime(0);
  const void* first = runtime->allocate(7'654'321).get();
  EXPECT_EQ(runtime->allocate(7'654'000).get(), first);
  EXPECT_THROW(runtime->allocate(int64_t{1} << 50), MemoryError);
  EXPECT_NE(runtime->allocate(0), nullptr);
}

INSTANTIATE_TEST_SUITE_P(On, Cuda, testing::Values(Device::cuda()), device_name);

}  // namespace
}  // namespace adjoin::test
