// Sparse matrices: known answers on each device, the GPU's schedules against dense products, and
// the implicit rule of linear solves.
#include <gtest/gtest.h>

#include <string_view>

#include "exec/opaque.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "support/nvrtc.hpp"
#include "support/simulated_gpu.hpp"
#include "transforms/linear_solve.hpp"

namespace adjoin::test {
namespace {

using enum DType;
using sparse::CSR;
using sparse::HostCSR;
using Numbers = std::vector<double>;
using Values = std::vector<Value>;

Array vector_of(const Numbers& numbers, DType dtype = F64) {
  return array_of({std::ssize(numbers)}, numbers, dtype);
}

HostCSR matrix_of(const Numbers& values, const Numbers& col_idx, const Numbers& row_ptr,
                  int64_t columns) {
  return {vector_of(values),
          vector_of(col_idx, I32),
          vector_of(row_ptr, I32),
          {std::ssize(row_ptr) - 1, columns}};
}

HostCSR tridiagonal(const Numbers& values) {
  return matrix_of(values, {0, 1, 0, 1, 2, 1, 2, 3, 2, 3}, {0, 2, 5, 8, 10}, 4);
}

HostCSR symmetric() { return tridiagonal({4, -1, -1, 4, -1, -1, 4, -1, -1, 4}); }
HostCSR nonsymmetric() { return tridiagonal({5, -1, -2, 4, -1, -2, 4, -1, -2, 3}); }

/// A graph under construction, with an array for each input.
struct Example {
  Value given(const Array& array) {
    inputs.push_back(array);
    return graph.input("x" + std::to_string(inputs.size()), array.shape(), array.dtype());
  }
  CSR given(const HostCSR& a) {
    return {given(a.values), given(a.col_idx), given(a.row_ptr), a.shape};
  }

  Graph graph;
  std::vector<Array> inputs;
};

using Sparse = DeviceTest;

TEST_P(Sparse, TransposesValuesOntoAPatternFromTheHost) {
  const HostCSR wide = matrix_of({1, 2, 3, 4}, {1, 2, 0, 2}, {0, 2, 4}, 3);
  Example example;
  Values outputs;
  for (const HostCSR& a : {symmetric(), nonsymmetric(), wide}) {
    const auto [col_idx, row_ptr] = sparse::csr_transpose_pattern(a.col_idx, a.row_ptr, a.shape);
    outputs.push_back(
        transpose_values(example.given(a), example.given(col_idx), example.given(row_ptr)));
  }
  const CSR turned = transpose(CSR(example.graph, wide));
  outputs.insert(outputs.end(), {turned.values(), turned.col_idx(), turned.row_ptr()});
  example.graph.set_outputs(outputs);
  const std::vector<Array> results = run(example.graph, example.inputs);
  EXPECT_TRUE(all_close(results[0], symmetric().values));
  EXPECT_TRUE(has_values(results[1], {5, -2, -1, 4, -2, -1, 4, -2, -1, 3}));
  EXPECT_TRUE(has_values(results[2], {3, 1, 2, 4}));
  EXPECT_TRUE(has_values(results[3], {3, 1, 2, 4}));
  EXPECT_TRUE(has_values(results[4], {1, 0, 0, 1}));
  EXPECT_TRUE(has_values(results[5], {0, 1, 2, 4}));
}

TEST_P(Sparse, TransposedValuesHaveAGradient) {
  const HostCSR n = nonsymmetric();
  const auto [col_idx, row_ptr] = sparse::csr_transpose_pattern(n.col_idx, n.row_ptr, n.shape);
  Graph graph;
  const CSR a = CSR(graph, n).with_values(graph.input("values", {10}, F64));
  graph.set_outputs({sum(transpose_values(a, graph.constant(col_idx), graph.constant(row_ptr)))});
  const std::vector<Array> results =
      run(grad_with_loss(graph, {a.values()}), {n.values, array_of({}, {1}, F64)});
  EXPECT_TRUE(has_values(results[0], {7}));
  EXPECT_TRUE(has_values(results[1], Numbers(10, 1)));
}

TEST_P(Sparse, SolvesHaveKnownAnswersAndGradients) {
  const auto check = [&](const HostCSR& matrix, const Numbers& right, const Numbers& x,
                         const Numbers& in_b, const Numbers& in_values) {
    Example example;
    const CSR a = example.given(matrix);
    const Value b = example.given(vector_of(right));
    example.graph.set_outputs({sum(solve(a, b)), solve(a, b)});
    example.inputs.push_back(array_of({}, {1}, F64));
    const std::vector<Array> results =
        run(grad_with_loss(example.graph, {b, a.values()}), example.inputs);
    EXPECT_TRUE(has_values(results[1], x, 1e-14));
    EXPECT_TRUE(has_values(results[2], in_b, 1e-14));
    EXPECT_TRUE(has_values(results[3], in_values, 1e-14));
  };
  const HostCSR repeated = matrix_of({3, 1, 1, 3, 1}, {0, 1, 0, 1, 0}, {0, 3, 5}, 2);
  check(repeated, {6, 7}, {1, 2}, {2. / 11, 3. / 11},
        {-2. / 11, -4. / 11, -2. / 11, -6. / 11, -3. / 11});
  check(repeated, {0, 0}, {0, 0}, {2. / 11, 3. / 11}, Numbers(5, 0));
  EXPECT_TRUE(has_values(repeated.values, {3, 1, 1, 3, 1}));
  EXPECT_TRUE(has_values(repeated.col_idx, {0, 1, 0, 1, 0}));
  check(matrix_of({2, 1, 1}, {0, 1, 0}, {0, 2, 3}, 2), {4, 1}, {1, 2}, {1, -1}, {-1, -2, 1});
  check(matrix_of({2, 5, 1}, {0, 1, 1}, {0, 2, 3}, 2), {7, 1}, {1, 1}, {0.5, -1.5},
        {-0.5, -0.5, 1.5});
}

TEST_P(Sparse, AParameterIsFactoredWhenItIsSet) {
  const sparse::DirectSolveCounts before = sparse::direct_solve_counts();
  {
    Graph graph;
    const CSR a = CSR(graph, symmetric()).with_values(graph.param("values", {10}, F64));
    graph.set_outputs({solve(a, graph.input("b", {4}, F64))});
    Program program = session().compile(graph);
    for (const auto& [matrix, b] : {std::pair(symmetric(), Numbers{2, 4, 6, 13}),
                                    std::pair(nonsymmetric(), Numbers{3, 3, 4, 6})}) {
      program.set_param("values", matrix.values);
      for (int run = 0; run < 2; ++run) {
        EXPECT_TRUE(has_values(program.run({{"b", vector_of(b)}})[0], {1, 2, 3, 4}, 1e-14));
      }
      EXPECT_EQ(sparse::direct_solve_counts().live_factors, before.live_factors + 1);
    }
    const bool is_announced = program.explain().find("[host") != std::string::npos;
    EXPECT_EQ(is_announced, device() != Device::cpu());
  }
  const sparse::DirectSolveCounts after = sparse::direct_solve_counts();
  EXPECT_EQ(after.cholesky_factorizations, before.cholesky_factorizations + 1);
  EXPECT_EQ(after.lu_factorizations, before.lu_factorizations + 1);
  EXPECT_EQ(after.live_factors, before.live_factors);
}

TEST_P(Sparse, AProgramOutlivesASingularMatrix) {
  Example example;
  const CSR a = example.given(matrix_of({1, 0}, {0, 1}, {0, 1, 2}, 2));
  example.graph.set_outputs({solve(a, a.values())});
  const Program program = session().compile(example.graph);
  EXPECT_TRUE(fails_with<ArgumentError>([&] { program.run_positional(example.inputs); }, "row 1"));
  example.inputs[0] = vector_of({4, 16});
  EXPECT_TRUE(has_values(program.run_positional(example.inputs)[0], {1, 1}));
}

TEST_P(Sparse, TheImplicitRuleNeverDifferentiatesTheSolver) {
  // A diagonal system, whose solver is hidden from derivatives, and counts its positive entries.
  const auto solution = [](const Value& d, const Value& b) {
    const auto divide = [&](const Value& right) { return stop_gradient(right / d); };
    return transforms::linear_solve(
        "test",
        {.multiply = [&](const Value& x) { return d * x; },
         .solve = [&](const Value& right) { return Values{divide(right), sum(right > 0)}; }},
        b);
  };
  Example example;
  const Value d = example.given(vector_of({2, 4}));
  const Value b = example.given(vector_of({3, -8}));
  Function derivative = [&](const Value& at) { return sum(solution(at, b)[0]); };
  Values outputs = {vmap([&](const Value& right) { return solution(d, right)[1]; })(stack({b, d}))};
  for (int order = 1; order <= 3; ++order) {
    outputs.push_back(grad(derivative)(d)[0]);
    derivative = [derivative](const Value& at) {
      return jvp(derivative, {at}, {ones_like(at)}).tangents[0];
    };
  }
  example.graph.set_outputs(outputs);
  const std::vector<Array> results = run(example.graph, example.inputs);
  EXPECT_TRUE(has_values(results[0], {1, 2}));
  EXPECT_TRUE(has_values(results[1], {-3. / 4, 8. / 16}));
  EXPECT_TRUE(has_values(results[2], {6. / 8, -16. / 64}));
  EXPECT_TRUE(has_values(results[3], {-18. / 16, 48. / 256}));
}

ADJOIN_TEST_ON_DEVICES(Sparse);

TEST(OpaqueObjects, ARunKeepsOnlyItsLatestGibibyte) {
  struct Large final : exec::OpaqueObject {
    using OpaqueObject::OpaqueObject;
    int64_t size_bytes() const override { return int64_t{1} << 28; }
  };
  const auto is_alive = [](int key) { return exec::find_opaque(exec::handle_for(key)) != nullptr; };
  {
    const exec::OpaqueScope scope;
    for (int key = 0; key < 6; ++key) exec::OpaqueScope::hold(std::make_shared<Large>(key));
    for (int key = 0; key < 6; ++key) EXPECT_EQ(is_alive(key), key >= 2) << key;
  }
  EXPECT_FALSE(is_alive(5));
}

TEST(MatrixMarket, ReadsFromMemory) {
  constexpr std::string_view kText =
      "%%matrixmarket MATRIX coordinate Real symmetric\r\n\r\n2 2 2\r\n2 1 1.5D+02\r\n1 1 3\r\n";
  const HostCSR a = sparse::load_matrix_market(std::as_bytes(std::span(kText)));
  EXPECT_EQ(a.shape, (Shape{2, 2}));
  EXPECT_TRUE(has_values(a.values, {3, 150, 150}));
  EXPECT_TRUE(has_values(a.col_idx, {0, 1, 0}));
  EXPECT_TRUE(has_values(a.row_ptr, {0, 2, 3}));
}

// The GPU's schedules

constexpr gpu::Target kWideGpu = {};
constexpr gpu::Target kNarrowGpu = {.subgroup_threads = 8, .workgroup_threads = 128};

/// A product with an epilogue and its two gradients, for rows of about `length` entries. `is_dense`
/// computes them through the dense matrix.
Example product_example(int64_t rows, int64_t length, int64_t width, bool is_dense) {
  constexpr int64_t kColumns = 11;
  Random random(rows);
  Numbers row_ptr = {0};
  for (int64_t row = 0; row < rows; ++row) {
    row_ptr.push_back(row_ptr.back() + static_cast<double>(random.integer(0, 2 * length)));
  }
  const auto entries = static_cast<int64_t>(row_ptr.back());
  Example example;
  const CSR a = example.given({random.array({entries}, F64),
                               random.array({entries}, I64, 0, kColumns - 1),
                               vector_of(row_ptr, I32),
                               {rows, kColumns}});
  const Value weights = example.given(random.array({rows, width}, F64));
  const auto product = [&](const Value& values, const Value& x) {
    const CSR matrix = a.with_values(values);
    return (is_dense ? matmul(to_dense(matrix), x) : matmul(matrix, x)) * weights;
  };
  const auto [results, pull_back] =
      vjp(product, {a.values(), example.given(random.array({kColumns, width}, F64))});
  const Values gradients = pull_back({weights});
  example.graph.set_outputs({results[0], gradients[0], gradients[1]});
  return example;
}

TEST(SparseOnGpu, MatchesDenseProductsWhenSimulated) {
  for (const auto [rows, length, width] : {std::array{131, 3, 1}, {7, 90, 1}, {9, 30, 3}}) {
    const Example dense = product_example(rows, length, width, true);
    const std::vector<Array> expected = run_in(Session(), dense.graph, dense.inputs);
    const Example example = product_example(rows, length, width, false);
    for (const gpu::Target& target : {kWideGpu, kNarrowGpu}) {
      EXPECT_TRUE(all_close(SimulatedGpu(target).run(example.graph, example.inputs), expected,
                            {1e-12, 1e-12}))
          << rows << " rows, subgroups of " << target.subgroup_threads;
    }
  }
}

TEST(SparseOnGpu, CompilesWithNvrtc) {
  const Example example = product_example(3, 20, 1, false);
  SimulatedGpu gpu(kWideGpu);
  gpu.run(example.graph, example.inputs);
  expect_nvrtc_compiles(gpu.kernels());
}

TEST(SparseOnGpu, SolvesOnTheHostAfterCheckingOnTheDevice) {
  const auto solved = [](const Numbers& col_idx, const Numbers& row_ptr) {
    Example example;
    const CSR a = example.given(matrix_of({1, 2, 3, 4}, col_idx, row_ptr, 3));
    const Value x = example.given(vector_of({1, 2, 3}));
    example.graph.set_outputs({solve(a, matmul(a, x))});
    return SimulatedGpu(kNarrowGpu).run(example.graph, example.inputs)[0];
  };
  const auto is_refused = [&](const Numbers& col_idx, const Numbers& row_ptr, const char* words) {
    return fails_with<IndexError>([&] { solved(col_idx, row_ptr); }, words);
  };
  EXPECT_TRUE(has_values(solved({2, 0, 1, 2}, {0, 2, 3, 4}), {1, 2, 3}, 1e-14));
  EXPECT_TRUE(is_refused({0, 1, 3, 2}, {0, 2, 2, 4}, "row 2 has the column index 3"));
  EXPECT_TRUE(is_refused({0, -1, 1, 2}, {0, 1, 2, 4}, "row 1 has the column index -1"));
  EXPECT_TRUE(is_refused({0, 1, 1, 2}, {0, 9, 2, 4}, "row 1 ends before it starts"));
  EXPECT_TRUE(is_refused({0, 1, 1, 2}, {1, 2, 3, 4}, "row 0 to start at 0"));
  EXPECT_TRUE(is_refused({0, 1, 1, 2}, {0, 2, 3, 9}, "row 2, to end at 4"));
}

}  // namespace
}  // namespace adjoin::test
