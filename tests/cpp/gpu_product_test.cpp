// The GPU schedules of products and of half-precision attention, against f64: on simulated GPUs,
// through NVRTC, and on a real GPU.
#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/printer.hpp"
#include "base/cuda_libraries.hpp"
#include "base/dtype_info.hpp"
#include "compiler/compile.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"
#include "support/simulated_gpu.hpp"

namespace adjoin::test {
namespace {

using enum DType;

constexpr gpu::Target kLargeTiles = {.shared_bytes = 48 << 10,
                                     .has_exp2 = true,
                                     .f16_tile = {16, 16, 16},
                                     .bf16_tile = {16, 16, 16}};
constexpr gpu::Target kSmallTiles = {.subgroup_threads = 8,
                                     .shared_bytes = 32 << 10,
                                     .processors = 12,
                                     .f16_tile = {8, 8, 8},
                                     .bf16_tile = {8, 16, 32}};
constexpr gpu::Target kNoTiles = {
    .subgroup_threads = 8, .workgroup_threads = 128, .vector_bytes = 8, .processors = 4};

/// How an operand lies in its input.
enum class Layout : std::uint8_t {
  Rows,     ///< Part of a larger matrix, aligned if its own extents are.
  Columns,  ///< The transpose of such a part.
  Skewed,   ///< Every other column, from an odd offset, with the rows reversed.
};

/// A graph that computes in `arithmetic`, with an array for each input.
struct Example {
  Value given(const Array& array) {
    inputs.push_back(array);
    return graph.input(fmt::format("x{}", inputs.size()), array.shape(), array.dtype());
  }

  Value widened(const Shape& shape, DType dtype) {
    return astype(given(random.array(shape, dtype, -1, 1)), arithmetic);
  }

  Value matrices(Shape shape, DType dtype, Layout layout) {
    int64_t& rows = shape[shape.size() - 2];
    int64_t& columns = shape.back();
    if (layout == Layout::Columns) std::swap(rows, columns);
    const bool is_skewed = layout == Layout::Skewed;
    columns = is_skewed ? (2 * columns) + 1 : columns + 8;
    rows += 1;
    std::vector<Slice> part(shape.size() - 2);
    part.push_back({1, rows});
    part.push_back(is_skewed ? Slice{1, columns, 2} : Slice{8, columns});
    const Value x = slice(widened(shape, dtype), part);
    if (is_skewed) return flip(x, {-2});
    return layout == Layout::Columns ? matrix_transpose(x) : x;
  }

  DType arithmetic = F32;
  Graph graph = Graph();
  std::vector<Array> inputs = {};
  Random random{11};
};

struct Case {
  std::string name;
  std::function<Value(Example&)> build;
  double tolerance = 0;
  bool is_double = false;
  /// Whether a target that has tiles must use them.
  bool has_tiles = false;
};

struct Product {
  std::string name;
  /// The batch, rows, columns and depth.
  Shape sizes;
  Layout left = Layout::Rows;
  Layout right = Layout::Rows;
  bool has_gelu = false;
};

Value product_of(Example& e, const Product& product, DType left, DType right) {
  const Shape& sizes = product.sizes;
  const Value a = e.matrices({sizes[0], sizes[1], sizes[3]}, left, product.left);
  const Value b = e.matrices({sizes[0], sizes[3], sizes[2]}, right, product.right);
  const Value biased = matmul(a, b) + e.widened({sizes[2]}, F32);
  return product.has_gelu ? nn::gelu(biased) : biased;
}

Case product_case(const Product& product, DType left, DType right) {
  return {fmt::format("{}_{}_{}", product.name, to_string(left), to_string(right)),
          [=](Example& e) { return product_of(e, product, left, right); },
          left == F64 ? 1e-13 : 3e-5, left == F64, left == right && is_half(left)};
}

void add_product_cases(std::vector<Case>& cases) {
  using enum Layout;
  const std::vector<Product> products = {
      {"large_blocks", {1, 70, 132, 40}, Rows, Columns},
      {"odd", {2, 19, 37, 45}, Columns, Skewed, true},
      {"deep", {1, 16, 24, 600}, Rows, Rows},
      {"one_row", {1, 1, 72, 65}, Skewed, Rows},
      {"one_column", {3, 67, 1, 9}, Columns, Columns},
  };
  for (const Product& product : products) {
    for (const DType dtype : {F32, F16}) cases.push_back(product_case(product, dtype, dtype));
  }
  cases.push_back(product_case(products[1], F64, F64));
  cases.push_back(product_case(products[2], BF16, BF16));
  cases.push_back(product_case(products[3], F32, BF16));
  cases.push_back({"shared_right_operand",
                   [](Example& e) {
                     const Value a = e.matrices({2, 3, 9, 20}, F16, Rows);
                     return permute_dims(matmul(a, e.widened({2, 1, 20, 8}, F16)), {1, 0, 2, 3});
                   },
                   3e-5, false, true});
}

/// `sizes` is the heads, the heads of k and v, queries, keys, width and value width.
Case attention_case(std::string name, DType dtype, const Shape& sizes, Layout layout,
                    const std::function<nn::AttentionOptions(Example&)>& options) {
  return {"attention_" + std::move(name),
          [=](Example& e) {
            const Value q = e.matrices({1, sizes[0], sizes[2], sizes[4]}, dtype, layout);
            const Value k = e.matrices({1, sizes[1], sizes[3], sizes[4]}, dtype, layout);
            const Value v = e.matrices({1, sizes[1], sizes[3], sizes[5]}, dtype, layout);
            return nn::attention(q, k, v, options(e)) * 2;
          },
          // Each weight is the sum of two half numbers, and the values are at most 1.
          dtype == F16 ? 0x1p-17 : 0x1p-13, false, true};
}

void add_attention_cases(std::vector<Case>& cases) {
  using Options = nn::AttentionOptions;
  using enum Layout;
  const std::vector<Case> more = {
      attention_case("bias", F16, {2, 1, 9, 136, 32, 16}, Rows,
                     [](Example& e) { return Options{.bias = e.widened({1, 136}, F16)}; }),
      attention_case("causal", BF16, {1, 1, 67, 67, 5, 19}, Columns,
                     [](Example&) { return Options{.causal = true}; }),
      attention_case("window", F16, {1, 1, 30, 75, 24, 40}, Skewed,
                     [](Example& e) {
                       return Options{.mask = e.given(e.random.array({30, 75}, Bool)), .window = 9};
                     }),
      attention_case(
          "special_scores", F16, {1, 1, 4, 70, 4, 4}, Rows,
          [](Example& e) {
            // Rows: no key, the last key alone, a NaN, all equally low.
            std::vector<double> bias(280, -std::numeric_limits<double>::infinity());
            bias[139] = 0;
            bias[150] = std::numeric_limits<double>::quiet_NaN();
            std::fill(bias.begin() + 210, bias.end(), std::numeric_limits<float>::lowest());
            return Options{.bias = astype(e.given(array_of({4, 70}, bias)), e.arithmetic)};
          }),
  };
  cases.insert(cases.end(), more.begin(), more.end());
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  add_product_cases(cases);
  add_attention_cases(cases);
  return cases;
}

void PrintTo(const Case& test_case, std::ostream* stream) { *stream << test_case.name; }

Example example_of(const std::function<Value(Example&)>& build, DType arithmetic) {
  Example example{arithmetic};
  example.graph.set_outputs({build(example)});
  return example;
}

Array in_f64(const std::function<Value(Example&)>& build) {
  const Example exact = example_of(build, F64);
  return ops::evaluate(exact.graph, exact.inputs).front();
}

testing::AssertionResult is_near(const Array& actual, const Array& expected, double tolerance) {
  return all_close(array_of(actual.shape(), to_doubles(actual), F64), expected, {0, tolerance});
}

bool uses_tiles(const SimulatedGpu& gpu) {
  return std::any_of(gpu.kernels().begin(), gpu.kernels().end(), [](const kernel::Kernel& kernel) {
    return to_string(kernel).find("multiply_tiles") != std::string::npos;
  });
}

class GpuProduct : public testing::TestWithParam<Case> {
 protected:
  Example example = example_of(GetParam().build, GetParam().is_double ? F64 : F32);
};

TEST_P(GpuProduct, MatchesF64WhenSimulated) {
  const Array expected = in_f64(GetParam().build);
  for (const gpu::Target& target : {kLargeTiles, kSmallTiles, kNoTiles}) {
    SCOPED_TRACE(fmt::format("tiles of {} rows", target.f16_tile.rows));
    SimulatedGpu gpu(target);
    EXPECT_TRUE(is_near(gpu.run(example.graph, example.inputs)[0], expected, GetParam().tolerance));
    EXPECT_EQ(uses_tiles(gpu), GetParam().has_tiles && target.f16_tile.exists());
  }
}

TEST_P(GpuProduct, MatchesF64OnCuda) {
  std::optional<Session> session;
  try {
    session.emplace(Device::cuda());
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_TRUE(is_near(run_in(*session, example.graph, example.inputs)[0], in_f64(GetParam().build),
                      GetParam().tolerance));
}

INSTANTIATE_TEST_SUITE_P(Cases, GpuProduct, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());

TEST(GpuProductRoutes, TilesRoundOperandsOfAnotherType) {
  const Product product{"", {1, 21, 40, 72}, Layout::Rows, Layout::Columns};
  const Example example =
      example_of([&](Example& e) { return product_of(e, product, F32, F16); }, F32);
  for (const auto& [route, half] : {std::pair(gpu::ProductRoute::F16Tiles, F16),
                                    std::pair(gpu::ProductRoute::BF16Tiles, BF16)}) {
    Example exact = example_of([&](Example& e) { return product_of(e, product, F64, F64); }, F64);
    exact.inputs[2] = example.inputs[2];
    for (const int i : {0, 1}) {
      const Shape& shape = example.inputs[i].shape();
      const Array rounded = array_of(shape, to_doubles(example.inputs[i]), half);
      exact.inputs[i] = array_of(shape, to_doubles(rounded), F64);
    }
    EXPECT_TRUE(is_near(SimulatedGpu(kLargeTiles, route).run(example.graph, example.inputs)[0],
                        ops::evaluate(exact.graph, exact.inputs)[0], 3e-5));
  }
}

TEST(GpuProductRoutes, FitEveryTargetAndFillItsProcessors) {
  for (gpu::Target target : {kLargeTiles, kSmallTiles, kNoTiles}) {
    target.processors = 132;
    for (const DType dtype : {F16, BF16, F32, F64}) {
      for (const Shape& sizes : {Shape{128, 384, 384}, {4096, 4096, 4096}, {1, 100'000, 3}}) {
        Graph graph;
        graph.set_outputs({matmul(graph.input("a", {sizes[0], sizes[2]}, dtype),
                                  graph.input("b", {sizes[2], sizes[1]}, dtype))});
        SimulatedGpu gpu(target);
        EXPECT_EQ(compiler::compile(graph, gpu, {}).plan.steps.size(), 1);
        EXPECT_GE(gpu.kernels().front().tasks, target.processors / 2);
      }
    }
  }
}

TEST(GpuProductRoutes, CompileWithNvrtc) {
  std::optional<cuda::SourceCompiler> nvrtc;
  try {
    nvrtc.emplace(80, kNewestCudaMajor, DiskCache(""));
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  SimulatedGpu gpu(kLargeTiles);
  for (const Case& each : all_cases()) {
    if (!each.name.starts_with("deep") && each.name != "attention_causal") continue;
    compiler::compile(example_of(each.build, F32).graph, gpu, {});
  }
  std::vector<std::string> sources;
  for (const kernel::Kernel& kernel : gpu.kernels()) sources.push_back(cuda::print(kernel));
  ASSERT_TRUE(uses_tiles(gpu));
  for (const std::string& cubin : nvrtc->compile(sources)) EXPECT_EQ(cubin.substr(1, 3), "ELF");
}

/// So deep a product goes to the library. Sums or partial sums in a half type would be far off.
TEST(CudaLibrary, SumsHalvesInF32AndRunsAnyEpilogue) {
  std::optional<Session> session;
  try {
    session.emplace(Device::cuda());
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  for (const DType half : {F16, BF16}) {
    for (const int64_t depth : {4104, 4099}) {
      const auto plain = [=](Example& e) {
        const Value left = e.matrices({2, 8, depth}, half, Layout::Rows);
        return matmul(left, e.matrices({2, depth, 24}, half, Layout::Columns));
      };
      const auto biased = [&](Example& e) {
        const Value product = plain(e);
        return matrix_transpose(product + e.widened({24}, F32));
      };
      const auto narrowed = [&](Example& e) { return astype(plain(e), half); };
      const auto run = [&](const std::function<Value(Example&)>& build) {
        const Example example = example_of(build, F32);
        EXPECT_NE(session->compile(example.graph).explain().find("cuBLASLt"), std::string::npos);
        return run_in(*session, example.graph, example.inputs)[0];
      };
      const Array exact = in_f64(plain);
      EXPECT_TRUE(is_near(run(plain), exact, 2e-3));
      EXPECT_TRUE(is_near(run(biased), in_f64(biased), 2e-3));
      EXPECT_TRUE(all_close(array_of(exact.shape(), to_doubles(run(narrowed)), F64), exact,
                            {half == F16 ? 0x1p-11 : 0x1p-8, 2e-3}));
    }
  }
}

}  // namespace
}  // namespace adjoin::test
