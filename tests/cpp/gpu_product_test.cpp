// The GPU schedules of products and of half-precision attention, against f64: on simulated GPUs,
// through NVRTC, and on a real GPU.
#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "backends/cuda/printer.hpp"
#include "base/dtype_info.hpp"
#include "compiler/compile.hpp"
#include "kernel/tiles.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"
#include "support/nvrtc.hpp"
#include "support/simulated_gpu.hpp"

namespace adjoin::test {
namespace {

using enum DType;

constexpr gpu::Target kLargeTiles = {.shared_bytes = 48 << 10,
                                     .has_exp2 = true,
                                     .f16_tile = {16, 16, 16},
                                     .bf16_tile = {16, 16, 16}};
constexpr gpu::Target kOpenTiles = {.shared_bytes = 48 << 10,
                                    .has_exp2 = true,
                                    .f16_tile = {16, 16, 16},
                                    .bf16_tile = {16, 16, 16},
                                    .has_open_tiles = true,
                                    .block_product_bytes = 228 << 10};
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
  /// How many kernels it must take on a simulated GPU, if that matters.
  std::optional<std::size_t> kernels = std::nullopt;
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
  const bool is_thin = std::min(product.sizes[1], product.sizes[2]) <= 8 && product.sizes[3] >= 32;
  return {fmt::format("{}_{}_{}", product.name, to_string(left), to_string(right)),
          [=](Example& e) { return product_of(e, product, left, right); },
          left == F64 ? 1e-13 : 3e-5, left == F64, left == right && is_half(left) && !is_thin};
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

void add_thin_product_cases(std::vector<Case>& cases) {
  using enum Layout;
  const std::vector<Product> products = {
      {"thin_along", {1, 1, 75, 576}, Rows, Columns, true},
      {"thin_across", {1, 1, 88, 200}, Rows, Rows},
      {"thin_rows_along", {2, 3, 37, 72}, Columns, Columns},
      {"thin_rows_across", {1, 7, 36, 33}, Rows, Rows},
      {"thin_columns", {2, 41, 2, 104}, Rows, Skewed},
      {"thin_deep", {1, 8, 9, 2301}, Rows, Skewed},
  };
  for (const Product& product : products) cases.push_back(product_case(product, F32, BF16));
  cases.push_back(product_case(products[0], F16, F16));
  cases.push_back(product_case(products[2], F64, F64));
  cases.push_back(product_case(products[3], F32, F32));

  const auto project = [](Example& e, const Value& x) {
    return matmul(x, e.matrices({x.extent(1), 40}, BF16, Columns));
  };
  const auto add = [&](std::string name, std::function<Value(Example&)> build,
                       std::size_t kernels) {
    cases.push_back({.name = std::move(name),
                     .build = std::move(build),
                     .tolerance = 3e-5,
                     .kernels = kernels});
  };
  add(
      "prologue_of_rows",
      [=](Example& e) {
        return project(e, nn::rms_norm(e.widened({3, 100}, F32), e.widened({100}, F32)));
      },
      1);
  add(
      "prologue_of_elements",
      [=](Example& e) {
        return project(e, nn::silu(e.widened({2, 300}, F32)) * e.widened({2, 300}, F32));
      },
      1);
  // The sum is a further result of the prologue, which a later kernel reads.
  add(
      "prologue_with_a_result",
      [=](Example& e) {
        const Value sum = tanh(e.widened({2, 40}, F32) + e.widened({2, 40}, F32));
        return project(e, tanh(project(e, nn::rms_norm(sum, e.widened({40}, F32))))) + sum;
      },
      2);
  // Other workgroups' epilogues would read that result too soon.
  add(
      "prologue_that_the_epilogue_needs",
      [=](Example& e) {
        const Value sum = tanh(e.widened({2, 40}, F32) + e.widened({2, 40}, F32));
        return project(e, nn::rms_norm(sum, e.widened({40}, F32))) + sum;
      },
      2);
}

/// `sizes` is the rows, columns and depth.
Case quantized_case(DType format, const Shape& sizes) {
  const auto build = [=](Example& e) {
    const Array blocks = quantize(e.random.array({sizes[1], sizes[2]}, F32, -0.25, 0.25), format);
    const Value matrix = e.arithmetic == F64 ? astype(e.given(dequantize(blocks)), F64)
                                             : dequantize(e.given(blocks));
    const Value product = matmul(e.widened({sizes[0], sizes[2]}, F32), matrix_transpose(matrix));
    return product + e.widened({sizes[1]}, F32);
  };
  return {fmt::format("quantized_{}_{}", to_string(format), sizes[0]), build, 3e-5};
}

void add_quantized_cases(std::vector<Case>& cases) {
  cases.insert(cases.end(), {quantized_case(Q8_0, {1, 99, 96}), quantized_case(Q4_0, {2, 9, 1120}),
                             quantized_case(Q4_K, {1, 11, 512}), quantized_case(Q6_K, {3, 5, 256}),
                             quantized_case(Q5_1, {9, 37, 96}), quantized_case(Q3_K, {9, 3, 256})});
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
          dtype == BF16 ? 0x1p-13 : 0x1p-17, false, sizes[2] > 4};
}

void add_attention_cases(std::vector<Case>& cases) {
  using Options = nn::AttentionOptions;
  using enum Layout;
  // Rows: no key, the last key alone, a NaN, and the rest all equally low.
  const auto special_scores = [](int64_t queries, int64_t keys) {
    return [=](Example& e) {
      std::vector<double> bias(queries * keys, -std::numeric_limits<double>::infinity());
      bias[(2 * keys) - 1] = 0;
      bias[(2 * keys) + 10] = std::numeric_limits<double>::quiet_NaN();
      std::fill(bias.begin() + (3 * keys), bias.end(), std::numeric_limits<float>::lowest());
      return Options{.bias = astype(e.given(array_of({queries, keys}, bias)), e.arithmetic)};
    };
  };
  const std::vector<Case> more = {
      attention_case("bias", F16, {2, 1, 9, 136, 32, 16}, Rows,
                     [](Example& e) { return Options{.bias = e.widened({1, 136}, F16)}; }),
      attention_case("causal", BF16, {1, 1, 67, 67, 5, 19}, Columns,
                     [](Example&) { return Options{.causal = true}; }),
      attention_case("window", F16, {1, 1, 30, 75, 24, 40}, Skewed,
                     [](Example& e) {
                       return Options{.mask = e.given(e.random.array({30, 75}, Bool)), .window = 9};
                     }),
      attention_case("special_scores", F16, {1, 1, 5, 70, 4, 4}, Rows, special_scores(5, 70)),
      attention_case("thin", BF16, {6, 2, 1, 150, 64, 64}, Rows,
                     [](Example&) { return Options{}; }),
      attention_case("thin_odd", F32, {2, 1, 3, 45, 37, 5}, Columns,
                     [](Example& e) {
                       return Options{.mask = e.given(e.random.array({3, 45}, Bool)), .window = 30};
                     }),
      attention_case("pieces_of_a_cache", F16, {4, 2, 2, 1300, 16, 16}, Rows,
                     [](Example& e) {
                       return Options{.causal = true,
                                      .window = 600,
                                      .offset = e.given(array_of({}, {900}, I32))};
                     }),
      attention_case("thin_special_scores", F16, {1, 1, 4, 70, 4, 4}, Rows, special_scores(4, 70)),
      attention_case("pieces_special_scores", F32, {1, 1, 4, 1100, 4, 6}, Skewed,
                     special_scores(4, 1100)),
  };
  cases.insert(cases.end(), more.begin(), more.end());
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  add_product_cases(cases);
  add_thin_product_cases(cases);
  add_quantized_cases(cases);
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

bool uses(const SimulatedGpu& gpu, std::string_view opcode) {
  return std::ranges::any_of(gpu.kernels(), [&](const kernel::Kernel& kernel) {
    return to_string(kernel).find(opcode) != std::string::npos;
  });
}

bool uses_tiles(const SimulatedGpu& gpu) { return uses(gpu, "multiply_tiles"); }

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
    EXPECT_EQ(gpu.kernels().size(), GetParam().kernels.value_or(gpu.kernels().size()));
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

/// Runs a case in one kernel that has `opcode`, and gives that kernel.
kernel::Kernel run_with_open_tiles(const Case& each, std::string_view opcode) {
  SCOPED_TRACE(each.name);
  const Example example = example_of(each.build, F32);
  SimulatedGpu gpu(kOpenTiles);
  EXPECT_TRUE(
      is_near(gpu.run(example.graph, example.inputs)[0], in_f64(each.build), each.tolerance));
  EXPECT_EQ(gpu.kernels().size(), 1);
  EXPECT_TRUE(uses(gpu, opcode));
  return gpu.kernels().front();
}

TEST(GpuOpenTiles, BlockProductsAndAttentionMatchF64AndCompile) {
  using enum Layout;
  const auto options = [](Example& e) {
    return nn::AttentionOptions{.bias = e.widened({1, 135}, F32), .causal = true};
  };
  const std::vector<kernel::Kernel> kernels = {
      run_with_open_tiles(
          product_case({"resident", {2, 136, 72, 56}, Columns, Rows, true}, F16, F16),
          "multiply_blocks"),
      run_with_open_tiles(product_case({"odd", {1, 61, 59, 296}, Rows, Columns}, BF16, BF16),
                          "multiply_blocks"),
      run_with_open_tiles({"rows",
                           [](Example& e) {
                             const Value a = e.matrices({70, 64}, F16, Rows);
                             const Value x = matmul(a, e.matrices({64, 264}, F16, Rows));
                             return nn::layer_norm(x + e.widened({70, 264}, F32),
                                                   e.widened({264}, F32), e.widened({264}, F32));
                           },
                           3e-5},
                          "multiply_blocks"),
      run_with_open_tiles(attention_case("pairs", F16, {1, 1, 135, 135, 8, 6}, Rows, options),
                          "tile_quarter"),
      run_with_open_tiles(attention_case("one_tile", BF16, {2, 1, 35, 21, 19, 18}, Columns,
                                         [](Example&) { return nn::AttentionOptions{}; }),
                          "tile_quarter")};
  EXPECT_GT(kernels[0].block_product->resident_workgroups, 0);
  EXPECT_EQ(kernels[1].block_product->resident_workgroups, 0);

  expect_nvrtc_compiles(kernels, 90);
}

TEST(GpuOpenTiles, AProductTakesANormOnlyWhereItsBlocksFillTheDevice) {
  gpu::Target target = kOpenTiles;
  target.processors = 100;
  for (const auto& [rows, columns, steps] :
       {std::tuple(6400, 320, 1), {19000, 320, 1}, {7000, 320, 2}, {6400, 520, 2}}) {
    Graph graph;
    const auto half = [&](const char* name, const Shape& shape) {
      return astype(graph.input(name, shape, F16), F32);
    };
    const Value product = matmul(half("a", {rows, 256}), half("b", {256, columns}));
    graph.set_outputs({nn::rms_norm(product, graph.input("scale", {columns}))});
    SimulatedGpu gpu(target);
    EXPECT_EQ(compiler::compile(graph, gpu, {}).plan.steps.size(), steps) << rows;
    EXPECT_TRUE(uses(gpu, "multiply_blocks"));
  }
}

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

TEST(GpuSteps, ShareAKernelUnlessOneTakesTheMemoryThatAnotherReads) {
  Graph graph;
  const Value a = graph.input("a", {300});
  const Value first = a[Slice{7, 200}] * 2;
  graph.set_outputs({first, graph.input("b", {300}) + 1});
  SimulatedGpu gpu(kNoTiles);
  Random random(3);
  const std::vector<Array> inputs = {random.array({300}), random.array({300})};
  EXPECT_TRUE(all_close(gpu.run(graph, inputs), ops::evaluate(graph, inputs)));
  EXPECT_EQ(gpu.kernels().size(), 1);

  const exec::Plan plan = compiler::compile(graph, gpu, {.donate = {"a"}}).plan;
  EXPECT_EQ(plan.donations.size(), 1);
  EXPECT_EQ(plan.steps.size(), 2);
}

TEST(GpuSteps, LoadOnlySettledBuffersBeforeTheyWait) {
  Graph graph;
  const Value w = graph.input("w", {64, 64});
  graph.set_outputs({matmul(matmul(graph.input("x", {1, 64}), w), matrix_transpose(w))});
  SimulatedGpu gpu(kLargeTiles);
  compiler::compile(graph, gpu, {});
  const kernel::Kernel& second = gpu.kernels().back();
  const std::string source = cuda::print(second, cuda::early_work(second, std::array{1}));
  const std::size_t wait = source.find("griddepcontrol.wait");
  EXPECT_LT(source.rfind("b1["), wait);
  EXPECT_GT(source.find("b0["), wait);
}

TEST(GpuProductRoutes, CompileWithNvrtc) {
  SimulatedGpu gpu(kLargeTiles);
  for (const Case& each : all_cases()) {
    if (!each.name.starts_with("deep") && each.name != "attention_causal" &&
        each.name != "quantized_q8_0_1") {
      continue;
    }
    compiler::compile(example_of(each.build, F32).graph, gpu, {});
  }
  ASSERT_TRUE(uses_tiles(gpu));
  expect_nvrtc_compiles(gpu.kernels());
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
        const Value left = e.matrices({2, 9, depth}, half, Layout::Rows);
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
