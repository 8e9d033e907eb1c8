// The iterative solvers from C++. tests/python/test_solvers.py holds them against SciPy.

#include "adjoin/solvers.hpp"

#include <cmath>

#include "sparse/iterative/preconditioners.hpp"
#include "support/devices.hpp"
#include "support/simulated_gpu.hpp"

namespace adjoin::sparse {
namespace {

using test::array_of;
using test::has_values;
using test::to_doubles;
using Numbers = std::vector<double>;
using Solver = decltype(&cg);

Array vector_of(const Numbers& numbers, DType dtype = DType::F64) {
  return array_of({std::ssize(numbers)}, numbers, dtype);
}

HostCSR square(const Numbers& values, const Numbers& col_idx, const Numbers& row_ptr) {
  const std::int64_t size = std::ssize(row_ptr) - 1;
  return {vector_of(values),
          vector_of(col_idx, DType::I32),
          vector_of(row_ptr, DType::I32),
          {size, size}};
}

/// D T D, where T has `diagonal` and -1 beside it, and D grows from 1 to `spread`.
HostCSR tridiagonal(const Numbers& diagonal, double spread = 1) {
  const int size = static_cast<int>(diagonal.size());
  Numbers values;
  Numbers col_idx;
  Numbers row_ptr = {0};
  for (int row = 0; row < size; ++row) {
    for (int column = std::max(row - 1, 0); column < std::min(row + 2, size); ++column) {
      const double scale = std::pow(spread, (row + column) / (size - 1.0));
      values.push_back(scale * (row == column ? diagonal[row] : -1));
      col_idx.push_back(column);
    }
    row_ptr.push_back(static_cast<double>(values.size()));
  }
  return square(values, col_idx, row_ptr);
}

double distance(const Array& a, const Array& b) {
  const Numbers others = to_doubles(b);
  double total = 0;
  for (std::size_t i = 0; const double x : to_doubles(a))
    total = std::hypot(total, x - others[i++]);
  return total;
}

struct Outcome {
  Array x;
  /// Of the sum of x.
  Array in_values;
  Array in_b;
  double iterations = 0;
  SolveStatus status = SolveStatus::Converged;
};

class Solvers : public test::DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    set_warning_handler([this](std::string_view message) { warnings_.emplace_back(message); });
  }
  void TearDown() override { set_warning_handler(nullptr); }

  Outcome solved(Solver solver, const HostCSR& matrix, const Numbers& right, SolverOptions options,
                 const Numbers& guess = {}) const {
    Graph graph;
    const Value values = graph.input("values", matrix.values.shape(), DType::F64);
    const Value b = graph.input("b", {std::ssize(right)}, DType::F64);
    if (!guess.empty()) options.x0 = graph.constant(vector_of(guess));
    SolveInfo info;
    const Value x = solver(CSR(graph, matrix).with_values(values), b, options, &info);
    graph.set_outputs({sum(x), x, info.iterations, info.status});
    const std::vector<Array> out =
        run(grad_with_loss(graph, {values, b}),
            {matrix.values, vector_of(right), array_of({}, {1}, DType::F64)});
    return {out[1], out[4], out[5], to_doubles(out[2])[0],
            static_cast<SolveStatus>(to_doubles(out[3])[0])};
  }

  Array solved_directly(const HostCSR& matrix, const Numbers& right) const {
    Graph graph;
    graph.set_outputs({solve(CSR(graph, matrix), graph.constant(vector_of(right)))});
    return run(graph)[0];
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::vector<std::string> warnings_;
};

TEST_P(Solvers, JacobiMatchesTheDirectSolveAndHasAGradient) {
  const HostCSR s = tridiagonal({4, 4, 4, 4});
  const Outcome outcome = solved(pcg, s, {1, 2, 3, 4}, {.max_iter = 200, .tol = 1e-14});
  EXPECT_LT(distance(outcome.x, solved_directly(s, {1, 2, 3, 4})), 1e-9);
  EXPECT_TRUE(has_values(outcome.in_b, {4.0 / 11, 5.0 / 11, 5.0 / 11, 4.0 / 11}, 1e-12));
  EXPECT_TRUE(warnings().empty());
}

TEST_P(Solvers, JacobiHelpsWithBadScales) {
  const HostCSR matrix = tridiagonal({1000, 100, 10, 1});
  const Numbers ones(4, 1);
  const Array exact = solved_directly(matrix, ones);
  const auto error = [&](Solver solver, int iterations) {
    return distance(solved(solver, matrix, ones, {.max_iter = iterations, .tol = 1e-10}).x, exact);
  };
  EXPECT_LT(error(pcg, 4), std::min(1e-6, error(cg, 4) / 10));
  EXPECT_LT(error(pcg, 3), 1e-5);
  EXPECT_GT(error(cg, 3), 0.5);
  EXPECT_TRUE(warnings().back().starts_with("cg: the solve for a derivative did not converge"));

  const HostCSR graded = tridiagonal(Numbers(200, 4), 1000);
  const SolverOptions options{.max_iter = 100'000, .tol = 1e-10};
  EXPECT_NEAR(solved(pcg, graded, Numbers(200, 1), options).iterations, 17, 2);
  EXPECT_GT(solved(cg, graded, Numbers(200, 1), options).iterations, 1000);
}

TEST_P(Solvers, RepeatsAddAndASolvedSystemNeedsNoIteration) {
  const HostCSR matrix = square({3, 1, 1, 3, 1}, {0, 1, 0, 1, 0}, {0, 3, 5});
  for (const Solver solver : {cg, pcg, bicgstab, gmres, lsqr}) {
    const Outcome outcome = solved(solver, matrix, {6, 7}, {.tol = 1e-13});
    EXPECT_TRUE(has_values(outcome.x, {1, 2}, 1e-12));
    EXPECT_TRUE(has_values(outcome.in_values,
                           {-2.0 / 11, -4.0 / 11, -2.0 / 11, -6.0 / 11, -3.0 / 11}, 1e-12));
  }
  for (const Numbers& right : {Numbers{0, 0}, Numbers{6, 7}}) {
    const Outcome outcome = solved(pcg, matrix, right, {.tol = 1e-13}, {1, 2});
    EXPECT_TRUE(has_values(outcome.x, {right[0] / 6, 2 * right[1] / 7}));
    EXPECT_TRUE(has_values(outcome.in_b, {2.0 / 11, 3.0 / 11}, 1e-12));
    EXPECT_EQ(outcome.iterations, 0);
    EXPECT_EQ(outcome.status, SolveStatus::Converged);
  }
}

TEST_P(Solvers, AZeroDiagonalIsNamed) {
  try {
    solved(pcg, square({2, 1, 1}, {0, 1, 0}, {0, 2, 3}), {4, 1}, {});
    FAIL() << "no error";
  } catch (const ArgumentError& error) {
    EXPECT_STREQ(error.what(), "pcg: Jacobi needs a nonzero diagonal, but that of row 1 is 0");
  }
}

TEST_P(Solvers, TheAdjointUsesTheTranspose) {
  const HostCSR matrix = square({2, 5, 1}, {0, 1, 1}, {0, 2, 3});
  for (const Solver solver : {bicgstab, gmres, lsqr}) {
    EXPECT_TRUE(
        has_values(solved(solver, matrix, {1, 1}, {.tol = 1e-12}).in_b, {0.5, -1.5}, 1e-11));
  }
  const SolverOptions exact{.max_iter = 1, .preconditioner = Preconditioner::ILU0};
  EXPECT_TRUE(has_values(solved(gmres, matrix, {1, 1}, exact).in_b, {0.5, -1.5}, 1e-11));
}

TEST_P(Solvers, CurvatureThatIsNotPositiveIsReported) {
  for (const double last : {-1, -2}) {
    const Outcome outcome = solved(cg, square({1, last}, {0, 1}, {0, 1, 2}), {1, 1}, {});
    EXPECT_TRUE(has_values(outcome.x, {0, 0}));
    EXPECT_EQ(status_name(outcome.status), "nonpositive_curvature");
  }
}

TEST_P(Solvers, AFunctionMayCaptureWhatIsDifferentiated) {
  Graph graph;
  const Value scales = graph.input("scales", {2}, DType::F64);
  const auto multiply = [&](const Value& x) { return scales * x; };
  const auto precondition = [&](const Value& r) { return r / sqrt(scales); };
  graph.set_outputs({sum(pcg(multiply, ones_like(scales), {.preconditioner = precondition}))});
  const std::vector<Array> out = run(hvp(graph, {scales}), {vector_of({2, 4}), vector_of({1, 1})});
  EXPECT_TRUE(has_values(out[1], {-1.0 / 4, -1.0 / 16}, 1e-12));
  EXPECT_TRUE(has_values(out[3], {2.0 / 8, 2.0 / 64}, 1e-12));
}

ADJOIN_TEST_ON_DEVICES(Solvers);

/// Whether the GPU's schedules give what the CPU's do, for a random input.
testing::AssertionResult agrees_on_a_gpu(const Graph& graph) {
  const std::vector<Array> inputs = {test::Random(3).array(graph.inputs()[0].shape(), DType::F64)};
  test::SimulatedGpu gpu({.subgroup_threads = 8, .workgroup_threads = 128});
  return test::all_close(gpu.run(graph, inputs),
                         test::run_in(Session(Device::cpu()), graph, inputs), {1e-12, 1e-12});
}

TEST(SolverKernels, IncompleteFactorsAreAppliedInLevels) {
  Graph graph;
  const CSR a(graph, tridiagonal(Numbers(9, 4), 10));
  const Function apply = vmap(make_preconditioner("test", Preconditioner::IC0, a));
  graph.set_outputs(apply(graph.input("x", {131, 9}, DType::F64)));
  EXPECT_TRUE(agrees_on_a_gpu(graph));
}

TEST(SolverKernels, AProductAddsUpItsQuadraticForm) {
  constexpr int kSize = 32'801;
  Graph graph;
  const Value x = graph.input("x", {kSize}, DType::F64);
  const Value product = matmul(CSR(graph, tridiagonal(Numbers(kSize, 4), 10)), x);
  graph.set_outputs({product, sum(x * product)});
  EXPECT_NE(Session(Device::cpu()).compile(graph).explain().find("sparse_form"), std::string::npos);
  EXPECT_TRUE(agrees_on_a_gpu(graph));
}

}  // namespace
}  // namespace adjoin::sparse
