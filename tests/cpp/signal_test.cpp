// Complex arrays and Fourier transforms from C++, against std::complex and the defining sum.
#include <unistd.h>

#include <array>
#include <complex>
#include <cstdio>
#include <cstring>
#include <numbers>

#include "support/devices.hpp"
#include "support/simulated_gpu.hpp"

namespace adjoin::test {
namespace {

using Complex = std::complex<double>;
using Numbers = std::vector<Complex>;
using namespace std::complex_literals;

Numbers draw(std::int64_t count) {
  Random random(count);
  Numbers numbers(count);
  for (Complex& number : numbers) number = {random.real(-1, 1), random.real(-1, 1)};
  return numbers;
}

Numbers defining_sum(const Numbers& x) {
  Numbers spectrum(x.size());
  for (std::size_t k = 0; k < x.size(); ++k) {
    for (std::size_t j = 0; j < x.size(); ++j) {
      const double turns = static_cast<double>(j * k % x.size()) / static_cast<double>(x.size());
      spectrum[k] += x[j] * std::polar(1.0, -2 * std::numbers::pi * turns);
    }
  }
  return spectrum;
}

double distance(const Array& actual, const Numbers& expected) {
  const Numbers got = actual.to_vector<Complex>();
  EXPECT_EQ(got.size(), expected.size());
  double total = 0;
  for (std::size_t i = 0; i < got.size(); ++i) total += std::norm(got[i] - expected.at(i));
  return std::sqrt(total);
}

TEST(ComplexArrays, AreSpansOfStdComplex) {
  // A std::complex<float> is aligned only as a float is.
  struct alignas(8) {
    float before = 0;
    std::array<std::complex<float>, 2> numbers = {1.0F + 2.0if, -3.0if};
  } storage;
  const Array borrowed = Array::borrow({2}, std::span<std::complex<float>>(storage.numbers));
  EXPECT_EQ(to_string(borrowed.type()), "c64[2]");
  EXPECT_EQ(borrowed.span<std::complex<float>>()[1], -3.0if);
  EXPECT_THROW(borrowed.span<double>(), DTypeError);
  EXPECT_EQ(Array::full({}, 2.0 - 1i, DType::C128).item<Complex>(), 2.0 - 1i);
  EXPECT_EQ(Array::full({}, 3, DType::C128).item<Complex>(), 3.0);
  EXPECT_THROW(Array::full({}, 1i, DType::F64), DTypeError);
}

TEST(ComplexArrays, SurviveAFile) {
  const std::string path = testing::TempDir() + "complex" + std::to_string(getpid()) + ".npy";
  save_npy(path, Array({2, 3}, draw(6)));
  EXPECT_EQ(load_npy(path).to_vector<Complex>(), draw(6));
  EXPECT_EQ(std::remove(path.c_str()), 0);
}

TEST(ComplexScalars, AreWeakAndPrinted) {
  Graph graph;
  const Value x = graph.input("x", {2});
  EXPECT_EQ((x * 1i).dtype(), DType::C64);
  EXPECT_EQ((astype(x, DType::F64) * 1.0if).dtype(), DType::C128);
  EXPECT_EQ(abs(x * 1i).dtype(), DType::F32);
  graph.set_outputs({x + (0.5 - 2i)});
  EXPECT_NE(to_string(graph).find("{0.5-2j}"), std::string::npos);
}

class Signal : public DeviceTest {};

TEST_P(Signal, ComplexParametersAndTheirGradients) {
  Graph graph;
  const Value z = graph.input("z", {37}, DType::C128);
  const Value w = graph.param("w", {37}, DType::C128);
  graph.set_outputs({sum(real(sin(z) / w)), sqrt(w) * 2i, w});
  const Numbers x = draw(37);
  const Numbers y(x.rbegin(), x.rend());
  const std::vector<Array> results = run(
      grad_with_loss(graph, {z}), {Array({37}, x), Array::full({}, 1, DType::F64), Array({37}, y)});

  Numbers roots;
  Numbers slopes;
  for (std::size_t i = 0; i < x.size(); ++i) {
    roots.push_back(std::sqrt(y[i]) * 2i);
    slopes.push_back(std::cos(x[i]) / y[i]);
  }
  EXPECT_LT(distance(results[1], roots), 1e-14);
  EXPECT_EQ(distance(results[2], y), 0);
  EXPECT_LT(distance(results[3], slopes), 1e-13);
}

constexpr auto kLengths = {1, 2, 13, 45, 64, 120, 41};

Graph there_and_back(std::int64_t length) {
  Graph graph;
  const Value z = graph.input("z", {length}, DType::C128);
  const Value rebuilt =
      make_complex(fft::irfft(fft::rfft(real(z)), {.n = length}), imag(fft::ifft(fft::fft(z))));
  graph.set_outputs({fft::fft(z), rebuilt});
  return graph;
}

TEST_P(Signal, TransformsAreTheDefiningSum) {
  for (const std::int64_t length : kLengths) {
    const std::vector<Array> results = run(there_and_back(length), {Array({length}, draw(length))});
    EXPECT_LT(distance(results[0], defining_sum(draw(length))), 1e-12) << length;
    EXPECT_LT(distance(results[1], draw(length)), 1e-14) << length;
  }
}

ADJOIN_TEST_ON_DEVICES(Signal);

TEST(SimulatedSignal, TransformsAreTheDefiningSum) {
  for (const std::int64_t length : kLengths) {
    const std::vector<Array> results =
        SimulatedGpu({.shared_bytes = 48 << 10})
            .run(there_and_back(length), {Array({length}, draw(length))});
    EXPECT_LT(distance(results[0], defining_sum(draw(length))), 1e-12) << length;
    EXPECT_LT(distance(results[1], draw(length)), 1e-14) << length;
  }
}

TEST(SimulatedSignal, PassesShareAKernelAsFarAsSharedMemoryAllows) {
  Random random(5);
  for (const auto& [shape, axis, kernels] :
       {std::tuple(Shape{3, 1024}, 1, 1), {{7, 90}, 1, 1}, {{2, 60, 5}, 1, 1}, {{6000}, 0, 2}}) {
    Graph graph;
    graph.set_outputs({fft::fft(graph.input("z", shape, DType::C64), {.axis = axis})});
    Array z = Array::empty(shape, DType::C64);
    std::memcpy(z.data(), random.array({2 * z.size()}).data(), z.size_bytes());
    const auto parts = [](const Array& numbers) {
      Array reals = Array::empty({2 * numbers.size()}, DType::F32);
      std::memcpy(reals.data(), numbers.data(), numbers.size_bytes());
      return reals;
    };
    SimulatedGpu gpu({.shared_bytes = 16 << 10});
    Session cpu(Device::cpu());
    EXPECT_TRUE(
        all_close(parts(gpu.run(graph, {z})[0]), parts(run_in(cpu, graph, {z})[0]), {0, 1e-4}));
    EXPECT_EQ(gpu.kernels().size(), kernels) << to_string(shape);
  }
}

}  // namespace
}  // namespace adjoin::test
