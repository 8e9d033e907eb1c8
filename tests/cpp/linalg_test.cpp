// Dense linear algebra from C++, on answers worked by hand. The Python tests compare with NumPy.
#include <cmath>
#include <numbers>

#include "support/devices.hpp"

namespace adjoin::test {
namespace {

class Linalg : public DeviceTest {
 protected:
  /// Compares every element of the function's results, in order.
  void expect(const Function& function, const Array& argument,
              const std::vector<double>& expected) const {
    std::vector<double> actual;
    for (const Array& result : run(adjoin::trace(function, {argument.type()}), {argument})) {
      for (const double element : to_doubles(result)) actual.push_back(element);
    }
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-5) << i;
  }
};

TEST_P(Linalg, FactorizesAndSolves) {
  const auto results = [](const Value& a) -> std::vector<Value> {
    const linalg::Lu lu = linalg::lu(flip(a, {0}));
    return {
        linalg::cholesky(a), linalg::solve(a, a[0] + a[1]), lu.p, lu.l, lu.u, linalg::eigvalsh(a),
        linalg::svdvals(a),  abs(linalg::qr(a).r[0])};
  };
  const double length = std::sqrt(20.0);
  expect(results, array_of({2, 2}, {4, 2, 2, 7}),
         {2, 0, 1, std::sqrt(6.0), 1,          1, 0, 1, 1, 0, 1, 0, 0.5, 1, 4, 2, 0, 6, 3,
          8, 8, 3, length,         22 / length});
}

TEST_P(Linalg, ExponentialOfARotationsGenerator) {
  constexpr double kAngle = 10.5 * std::numbers::pi;
  expect(linalg::expm, array_of({2, 2}, {0, -kAngle, kAngle, 0}, DType::F64), {0, -1, 1, 0});
}

TEST_P(Linalg, GradientOfTheDeterminantOfASingularMatrix) {
  const Function gradient =
      grad([](const Value& d) { return linalg::det(eye(d.graph(), 4, 4) * d); });
  expect(gradient, array_of({4}, {2, 0, 3, -1}), {0, -6, 0, 0});
}

TEST_P(Linalg, ShortestSolutionOfADeficientSystem) {
  const auto fit = [](const Value& a) -> std::vector<Value> {
    const auto [solution, residuals, rank, values] = linalg::lstsq(a, arange(a.graph(), 3));
    return {solution, residuals, rank, values};
  };
  expect(fit, Array::full({3, 2}, 1, DType::F64), {0.5, 0.5, 2, 1, std::sqrt(6.0), 0});
}

ADJOIN_TEST_ON_DEVICES(Linalg);

TEST(LinalgArguments, ComplexNumbersAreRefused) {
  const Value z = Graph().input("z", {2, 2}, DType::C64);
  EXPECT_THROW(linalg::svd(z), DTypeError);
  EXPECT_THROW(linalg::solve(z, z), DTypeError);
  EXPECT_THROW(linalg::norm(z, 2.0), DTypeError);
}

}  // namespace
}  // namespace adjoin::test
