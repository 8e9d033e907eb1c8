// The GPU schedules against the evaluator: on simulated GPUs, through NVRTC, and on a real GPU.
#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "backends/cuda/nvrtc.hpp"
#include "base/cancel.hpp"
#include "base/cuda_libraries.hpp"
#include "compiler/compile.hpp"
#include "ir/graph.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "support/devices.hpp"
#include "support/nvrtc.hpp"
#include "support/simulated_gpu.hpp"

namespace adjoin::test {
namespace {

using enum DType;

constexpr gpu::Target kWideGpu = {.shared_bytes = 48 << 10};
constexpr gpu::Target kNarrowGpu = {
    .subgroup_threads = 8, .workgroup_threads = 128, .vector_bytes = 8, .processors = 4};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A graph under construction, with an array for each input.
struct Example {
  Value given(const Array& array) {
    inputs.push_back(array);
    return graph.input(fmt::format("x{}", inputs.size()), array.shape(), array.dtype());
  }
  Value input(const Shape& shape, DType dtype = F32, double low = -2, double high = 2) {
    return given(random.array(shape, dtype, low, high));
  }

  Graph graph;
  std::vector<Array> inputs;
  Random random{7};
};

struct Case {
  std::string name;
  std::function<std::vector<Value>(Example&)> build;
  Tolerance tolerance = {};
};

constexpr Tolerance kSingle = {2e-5, 2e-5};
constexpr Tolerance kDouble = {1e-12, 1e-12};

Value along(Value (*reduce)(const Value&, const ReduceOptions&), const Value& x, int64_t axis) {
  return reduce(x, {.axes = Axes{axis}});
}

void add_elementwise_cases(std::vector<Case>& cases) {
  const std::vector<Case> more = {
      {"scalar", [](Example& e) { return std::vector{e.input({}) * (1.0 / 7) + e.input({})}; }},
      {"broadcast",
       [](Example& e) {
         return std::vector{nn::gelu(e.input({37, 12}) + e.input({12})) * e.input({37, 1})};
       },
       kSingle},
      {"views",
       [](Example& e) {
         const Value x = e.input({6, 20, 8}, F64);
         return std::vector{permute_dims(x, {2, 0, 1}) * 3, flip(x, {2}) - x,
                            slice(x, {{}, {1, 9, 3}, {1, 5}}), pad(x, {{0, 0}, {1, 2}, {3, 1}}, 5),
                            concat({x, -x}, 2)};
       }},
      {"fourier",
       [](Example& e) {
         const Value z = make_complex(e.input({3, 40}), 1);
         const Value response = fft::rfft(e.input({74}));
         return std::vector{abs(fft::fftn(z)), imag(exp(z) / z), fft::irfft(response * response)};
       },
       {2e-5, 1e-4}},
      {"running_totals",
       [](Example& e) {
         return std::vector{cumulative_sum(e.input({2, 1100})),
                            cumulative_sum(e.input({9, 140}), 0) * 2,
                            cumulative_prod(e.input({3, 7}, I32))};
       }},
      {"sorting",
       [](Example& e) {
         return std::vector{argsort(e.input({3, 77}, I8)),
                            sort(e.input({45, 2}, F64), {.axis = 0})};
       }},
      {"odd_length", [](Example& e) { return std::vector{e.input({4099}) + 1}; }},
      {"transposition",
       [](Example& e) {
         return std::vector{matrix_transpose(e.input({2, 48, 21})) + e.input({2, 21, 48})};
       }},
      {"dtypes",
       [](Example& e) {
         std::vector<Value> outputs;
         for (const DType dtype : {I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64}) {
           const Value a = e.input({3, 4}, dtype, -120, 120);
           const Value b = e.input({3, 4}, dtype, -9, 9);
           outputs.insert(outputs.end(), {a * a - a % b, a < b, astype(a, F16), along(max, a, 1)});
         }
         return outputs;
       }},
  };
  cases.insert(cases.end(), more.begin(), more.end());
}

/// With no tolerance, since repeated indices must add in order.
void add_scatter_cases(std::vector<Case>& cases) {
  for (const int64_t axis : {0, 1, 2}) {
    cases.push_back(
        {fmt::format("gather_and_scatter_{}", axis), [=](Example& e) {
           const Value table = e.input({11, 3, 6}, F64);
           const auto last = static_cast<double>(table.extent(axis) - 1);
           const Value indices = e.input({70}, I64, 0, last);
           const Value taken = take(table, indices, axis);
           const Value updates = e.input(taken.shape(), F64);
           return std::vector{
               taken, ir::apply(ops::kScatterAdd, {table, indices, updates}, {{"axis", axis}})};
         }});
  }
}

/// Lengths on both sides of each kind of team: a thread, a subgroup, a workgroup, a loop, a tree.
void add_row_cases(std::vector<Case>& cases) {
  for (const Shape& shape : std::vector<Shape>{
           {131, 3}, {9, 30}, {5, 384}, {3, 129}, {3, 1000}, {2, 2051}, {1, 33001}}) {
    cases.push_back({fmt::format("rows_of_{}", shape[1]),
                     [=](Example& e) {
                       const Value x = e.input(shape, F64);
                       if (shape[1] > 5000) return std::vector{along(mean, x, 1)};
                       const Value single = astype(x, F32);
                       return std::vector{nn::softmax(x), along(min, x, 1),
                                          nn::layer_norm(single, e.input({shape[1]}))};
                     },
                     kSingle});
  }
  for (const Shape& shape : std::vector<Shape>{{2, 5, 131}, {1, 300, 7}}) {
    cases.push_back({fmt::format("columns_of_{}", shape[1]),
                     [=](Example& e) {
                       const Value x = e.input(shape, F64);
                       return std::vector{nn::softmax(x, 1), along(sum, e.input(shape, I8), 1)};
                     },
                     kDouble});
  }
  cases.push_back({"work_once_for_each_row", [](Example& e) {
                     const Value factor = sqrt(e.input({7, 1}, F32, 1, 2));
                     return std::vector{factor, e.input({7, 24}) * factor};
                   }});
  cases.push_back({"nan_at_each_position", [](Example& e) {
                     constexpr int64_t kLength = 41;
                     std::vector<double> values((kLength + 1) * kLength, -3);
                     for (int64_t i = 0; i < kLength; ++i) values[i * (kLength + 1)] = std::nan("");
                     const Value x = e.given(array_of({kLength + 1, kLength}, values));
                     return std::vector{along(max, x, 1), along(min, x, 1)};
                   }});
}

/// `sizes` is the batch, heads, queries, keys, width and value width. The operands and the result
/// have their heads inside their positions, as in a model.
Case attention_case(std::string name, DType dtype, const Shape& sizes,
                    const std::function<nn::AttentionOptions(Example&)>& options) {
  return {"attention_" + std::move(name),
          [=](Example& e) {
            const auto operand = [&](int64_t length, int64_t width) {
              return permute_dims(e.input({sizes[0], length, sizes[1], width}, dtype),
                                  {0, 2, 1, 3});
            };
            const Value q = operand(sizes[2], sizes[4]);
            const Value k = operand(sizes[3], sizes[4]);
            const Value v = operand(sizes[3], sizes[5]);
            return std::vector{permute_dims(nn::attention(q, k, v, options(e)), {0, 2, 1, 3}) * 2};
          },
          dtype == F32 ? kSingle : kDouble};
}

/// The gradients of q, k and v. `sizes` is as above, then the heads of k and v.
std::vector<Value> attention_gradients(
    Example& e, DType dtype, const Shape& sizes,
    const std::function<nn::AttentionOptions(Example&)>& options) {
  const auto operand = [&](int64_t heads, int64_t length, int64_t width) {
    return e.input({sizes[0], heads, length, width}, dtype, -1, 1);
  };
  const std::vector<Value> x = {operand(sizes[1], sizes[2], sizes[4]),
                                operand(sizes[6], sizes[3], sizes[4]),
                                operand(sizes[6], sizes[3], sizes[5])};
  e.graph.set_outputs({nn::attention(x[0], x[1], x[2], options(e))});
  const Graph gradient = grad(e.graph, {x[0], x[1], x[2]});
  operand(sizes[1], sizes[2], sizes[5]);
  return e.graph.call(gradient, e.graph.inputs());
}

void add_attention_cases(std::vector<Case>& cases) {
  using Options = nn::AttentionOptions;
  const std::vector<Case> more = {
      attention_case("tiny", F32, {1, 1, 1, 1, 1, 1}, [](Example&) { return Options{}; }),
      attention_case("bias", F32, {2, 2, 5, 70, 8, 12},
                     [](Example& e) { return Options{.bias = e.input({2, 1, 1, 70})}; }),
      attention_case("causal", F32, {1, 1, 67, 67, 5, 3},
                     [](Example&) { return Options{.causal = true}; }),
      attention_case("window", F64, {1, 1, 100, 75, 3, 2},
                     [](Example&) { return Options{.window = 4, .scale = -0.7}; }),
      attention_case("wide", F64, {1, 1, 9, 19, 50, 38},
                     [](Example& e) { return Options{.mask = e.input({9, 19}, Bool)}; }),
      // The sums of all eight heads would fill 48 KiB exactly, but for their padding.
      {"attention_decoding_many_heads",
       [](Example& e) {
         const Value q = e.input({1, 8, 1, 4}, F64);
         const Value k = e.input({1, 1, 33, 4}, F64);
         return std::vector{nn::attention(q, k, e.input({1, 1, 33, 94}, F64))};
       },
       kDouble},
      attention_case("too_wide", F64, {1, 1, 2, 3, 700, 2}, [](Example&) { return Options{}; }),
      {"attention_gradient_grouped",
       [](Example& e) {
         return attention_gradients(e, F32, {1, 2, 37, 41, 4, 3, 1}, [](Example& e) {
           return Options{
               .mask = e.input({37, 41}, Bool), .bias = e.input({2, 1, 41}), .causal = true};
         });
       },
       kSingle},
      {"attention_gradient_window",
       [](Example& e) {
         return attention_gradients(e, F64, {1, 1, 90, 35, 2, 9, 1},
                                    [](Example&) { return Options{.window = 4}; });
       },
       kDouble},
      attention_case("special_scores", F32, {1, 1, 5, 70, 4, 4},
                     [](Example& e) {
                       // Rows: no key, the last key alone, a NaN, an infinity, all equally low.
                       std::vector<double> bias(350, -kInfinity);
                       bias[139] = 0;
                       bias[150] = std::nan("");
                       bias[279] = kInfinity;
                       std::fill(bias.begin() + 280, bias.end(),
                                 std::numeric_limits<float>::lowest());
                       return Options{.bias = e.given(array_of({5, 70}, bias))};
                     }),
  };
  cases.insert(cases.end(), more.begin(), more.end());
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  add_elementwise_cases(cases);
  add_scatter_cases(cases);
  add_row_cases(cases);
  add_attention_cases(cases);
  return cases;
}

void PrintTo(const Case& test_case, std::ostream* stream) { *stream << test_case.name; }

class GpuSchedule : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override { example.graph.set_outputs(GetParam().build(example)); }

  testing::AssertionResult is_right(const std::vector<Array>& results) const {
    return all_close(results, ops::evaluate(example.graph, example.inputs), GetParam().tolerance);
  }

  Example example;
};

TEST_P(GpuSchedule, MatchesTheEvaluatorWhenSimulated) {
  for (const gpu::Target& target : {kWideGpu, kNarrowGpu}) {
    EXPECT_TRUE(is_right(SimulatedGpu(target).run(example.graph, example.inputs)))
        << "subgroups of " << target.subgroup_threads;
  }
}

TEST_P(GpuSchedule, CompilesWithNvrtc) {
  SimulatedGpu gpu(kWideGpu);
  compiler::compile(example.graph, gpu, {});
  expect_nvrtc_compiles(gpu.kernels());
}

TEST_P(GpuSchedule, MatchesTheEvaluatorOnCuda) {
  std::optional<Session> session;
  try {
    session.emplace(Device::cuda());
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_TRUE(is_right(run_in(*session, example.graph, example.inputs)));
}

INSTANTIATE_TEST_SUITE_P(Cases, GpuSchedule, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());

TEST(Nvrtc, StartsNothingOnceCancelled) {
  std::optional<cuda::SourceCompiler> nvrtc;
  try {
    nvrtc.emplace(80, kNewestCudaMajor, DiskCache(""));
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  const std::vector<std::string> faulty = {"no kernel"};
  EXPECT_TRUE(nvrtc->compile({}).empty());
  EXPECT_THROW(nvrtc->compile(faulty), DeviceError);
  const CancelScope scope([] { return true; });
  while (!is_cancelled()) continue;
  EXPECT_THROW(nvrtc->compile(faulty), CancelledError);
}

TEST(GpuAttention, IsOneKernelThatStoresNoScores) {
  Example example;
  const Value x = example.input({1, 2, 512, 32});
  example.graph.set_outputs({nn::attention(x, x, x, {.causal = true}) + x});
  SimulatedGpu gpu(kWideGpu);
  const exec::Plan plan = compiler::compile(example.graph, gpu, {}).plan;
  EXPECT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST(GpuAttention, HasAGradientWhoseMemoryIsLinearInLength) {
  constexpr int64_t kLength = 4096;
  constexpr int64_t kWidth = 16;
  Example example;
  example.graph.set_outputs(
      attention_gradients(example, F32, {1, 1, kLength, kLength, kWidth, kWidth, 1},
                          [](Example&) { return nn::AttentionOptions{.causal = true}; }));
  SimulatedGpu gpu(kWideGpu);
  // Three gradients, apart and then joined, and the statistics. Scores would be 256 times q.
  EXPECT_LE(compiler::compile(example.graph, gpu, {}).plan.arena_bytes,
            7 * example.inputs[0].size_bytes());
}

TEST(GpuIndices, FaultOnlyWhenOutOfRange) {
  Example example;
  const Value table = example.input({4, 3});
  example.graph.set_outputs({sum(take(table, example.given(array_of({3}, {3, -4, 0}, I64))))});
  SimulatedGpu gpu(kWideGpu);
  EXPECT_NO_THROW(gpu.run(example.graph, example.inputs));
  example.inputs[1] = array_of({3}, {3, 4, 0}, I64);
  EXPECT_THROW(gpu.run(example.graph, example.inputs), IndexError);
}

}  // namespace
}  // namespace adjoin::test
