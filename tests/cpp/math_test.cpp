// The elementary functions of compiled kernels, against the C library in extended precision.
#include "kernel/math.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "backends/cpu/code_generator.hpp"
#include "backends/cpu/loader.hpp"
#include "ir/graph.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

using Numbers = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr int kSamples = 4001;

static_assert(std::numeric_limits<long double>::digits >= 64, "the reference needs spare digits");

struct Format {
  DType dtype;
  int digits;
  /// The exponents of the least and the greatest normal number.
  int least_exponent;
  int greatest_exponent;

  double rounded(long double x) const {
    return dtype == DType::F32 ? static_cast<float>(x) : static_cast<double>(x);
  }
  double bound(kernel::UlpBound ulps) const { return dtype == DType::F32 ? ulps.f32 : ulps.f64; }
  Array array(const Numbers& values) const { return array_of({std::ssize(values)}, values, dtype); }

  /// Infinite unless a NaN, an infinity or an exact zero is just as expected.
  double error_in_ulps(double actual, long double exact) const {
    if (std::isnan(exact) || std::isnan(actual)) {
      return std::isnan(exact) && std::isnan(actual) ? 0 : kInfinity;
    }
    if (std::signbit(actual) != std::signbit(exact)) return kInfinity;
    if (exact == 0 || std::isinf(rounded(exact))) return actual == rounded(exact) ? 0 : kInfinity;
    const int exponent = std::max(std::ilogb(exact), least_exponent);
    return static_cast<double>(std::ldexp(std::abs(actual - exact), digits - 1 - exponent));
  }
};

constexpr Format kFormats[] = {{DType::F32, 24, -126, 127}, {DType::F64, 53, -1022, 1023}};

Numbers special_values(const Format& format) {
  const double greatest = std::ldexp(2 - std::ldexp(2.0, -format.digits), format.greatest_exponent);
  const double normal = std::ldexp(1.0, format.least_exponent);
  const double least = std::ldexp(normal, 1 - format.digits);
  // The last two are the f32 and the f64 that come nearest to a multiple of π / 2.
  const Numbers sizes = {0,
                         least,
                         3 * least,
                         normal,
                         0.5,
                         1,
                         2,
                         2.5,
                         3,
                         95,
                         0x1p23 + 1,
                         0x1p52 + 1,
                         greatest,
                         std::log(greatest) - 1e-4,
                         std::log(greatest) + 1e-4,
                         std::log(least),
                         kInfinity,
                         kNotANumber,
                         16367173 * 0x1p72,
                         6381956970095103 * 0x1p797};
  Numbers values;
  for (const double size : sizes) values.insert(values.end(), {size, -size});
  return values;
}

/// Every binade, the ranges in which the functions vary, and the neighbourhoods of their zeros.
Numbers arguments(const Format& format) {
  Random random(1);
  Numbers values = special_values(format);
  const int least = format.least_exponent - format.digits;
  const double overflow = format.greatest_exponent * std::numbers::ln2;
  for (int i = 0; i < kSamples; ++i) {
    const auto scaled = [&](int low, int high) {
      return std::ldexp(random.real(-1, 1), static_cast<int>(random.integer(low, high)));
    };
    values.insert(values.end(), {scaled(least, format.greatest_exponent + 1), scaled(-60, 60),
                                 1 + scaled(-format.digits, 0), -1 + scaled(-format.digits, 0),
                                 random.real(-1, 1), random.real(-7, 7), random.real(-25, 25),
                                 random.real(-1.2, 1.1) * overflow,
                                 std::round(scaled(0, 44)) * std::numbers::pi / 2});
  }
  for (double& x : values) x = format.rounded(x);
  return values;
}

struct Function {
  const char* name;
  Value (*apply)(const Value&);
  long double (*exact)(long double);
  kernel::UlpBound bound;
};

constexpr Function kFunctions[] = {
    {"exp", exp, expl, kernel::kExpBound},     {"expm1", expm1, expm1l, kernel::kExpm1Bound},
    {"log", log, logl, kernel::kLogBound},     {"log1p", log1p, log1pl, kernel::kLog1pBound},
    {"sin", sin, sinl, kernel::kSinCosBound},  {"cos", cos, cosl, kernel::kSinCosBound},
    {"tanh", tanh, tanhl, kernel::kTanhBound}, {"erf", erf, erfl, kernel::kErfBound},
};

class Math : public DeviceTest {
 protected:
  static std::span<const Format> formats() {
    return std::span(kFormats).first(has(DType::F64) ? 2 : 1);
  }

  static Numbers kept(const Format& format, const Numbers& x) {
    return to_doubles(as_kept({format.array(x)})[0]);
  }

  /// A device that may flush subnormals is right to give a zero for one.
  static double error_of(const Format& format, double actual, long double exact) {
    const bool is_flushed = !keeps_subnormals() && actual == 0 &&
                            std::abs(exact) <= std::ldexp(1.0, format.least_exponent);
    return format.error_in_ulps(actual, is_flushed ? std::copysign(0.0L, exact) : exact);
  }

  Numbers apply(Value (*function)(const Value&), const Format& format, const Numbers& x) const {
    Graph graph("function");
    graph.set_outputs({function(graph.input("x", {std::ssize(x)}, format.dtype))});
    return to_doubles(run(graph, {format.array(x)})[0]);
  }

  Numbers power(const Format& format, const Numbers& x, const Numbers& y) const {
    Graph graph("power");
    const Value base = graph.input("x", {std::ssize(x)}, format.dtype);
    graph.set_outputs({pow(base, graph.input("y", base.shape(), format.dtype))});
    return to_doubles(run(graph, {format.array(x), format.array(y)})[0]);
  }
};

TEST_P(Math, FunctionsKeepTheirErrorBounds) {
  for (const Format& format : formats()) {
    const Numbers x = kept(format, arguments(format));
    for (const Function& function : kFunctions) {
      const Numbers y = apply(function.apply, format, x);
      for (std::size_t i = 0; i < x.size(); ++i) {
        ASSERT_LE(error_of(format, y[i], function.exact(x[i])), format.bound(function.bound))
            << to_string(format.dtype) << ' ' << function.name << std::hexfloat << " of " << x[i]
            << " gave " << y[i];
      }
    }
  }
}

TEST_P(Math, PowKeepsItsErrorBound) {
  for (const Format& format : formats()) {
    Random random(2);
    Numbers x;
    Numbers y;
    for (const double base : special_values(format)) {
      for (const double exponent : special_values(format)) {
        x.push_back(format.rounded(base));
        y.push_back(format.rounded(exponent));
      }
    }
    // The results span the whole range, and a little more. Negative bases get whole exponents.
    for (const double base : arguments(format)) {
      const double exponent =
          random.real(-1.3, 1.1) * format.greatest_exponent / std::log2(std::abs(base));
      x.push_back(base);
      y.push_back(format.rounded(base < 0 ? std::round(exponent) : exponent));
    }
    x = kept(format, x);
    y = kept(format, y);
    const Numbers z = power(format, x, y);
    for (std::size_t i = 0; i < x.size(); ++i) {
      ASSERT_LE(error_of(format, z[i], powl(x[i], y[i])), format.bound(kernel::kPowBound))
          << to_string(format.dtype) << std::hexfloat << ' ' << x[i] << " to the " << y[i]
          << " gave " << z[i];
    }
  }
}

TEST_P(Math, WholePowersAreExact) {
  for (const Format& format : formats()) {
    Numbers x;
    Numbers y;
    Numbers expected;
    for (int base = -300; base <= 300; ++base) {
      double product = 1;
      for (int n = 0; n < format.digits && std::abs(product) < std::ldexp(1.0, format.digits);
           ++n) {
        x.push_back(base);
        y.push_back(n);
        expected.push_back(product);
        product *= base;
      }
    }
    EXPECT_TRUE(all_close(format.array(power(format, x, y)), format.array(expected)));
  }
}

TEST_P(Math, SigmoidsReachOneAndNeverPassIt) {
  Numbers x;
  for (double value = 2; value < 30; value *= 1.0001) x.insert(x.end(), {value, -value});
  for (const Format& format : formats()) {
    for (Value (*function)(const Value&) : {adjoin::tanh, adjoin::erf}) {
      const Numbers y = apply(function, format, x);
      for (std::size_t i = 0; i < x.size(); ++i) {
        ASSERT_LE(std::abs(y[i]), 1) << x[i];
        if (std::abs(x[i]) > 20) {
          ASSERT_EQ(y[i], std::copysign(1, x[i])) << x[i];
        }
      }
    }
  }
}

TEST_P(Math, HugeAndNaNAnglesLeaveOtherLanesAlone) {
  for (const Format& format : formats()) {
    const Numbers angles = {1e30, kNotANumber, 0.5, kInfinity, -3e20, 100, -7};
    Numbers x;
    for (int i = 0; i < 17; ++i) x.insert(x.end(), angles.begin(), angles.end());
    Numbers alone;
    for (const double angle : angles) alone.push_back(apply(sin, format, {angle})[0]);
    Numbers expected;
    for (int i = 0; i < 17; ++i) expected.insert(expected.end(), alone.begin(), alone.end());
    EXPECT_TRUE(all_close(format.array(apply(sin, format, x)), format.array(expected)));
  }
}

// Kernels take shorter ways when they can see an operand's value.
TEST_P(Math, AConstantOperandChangesNoBit) {
  for (const Format& format : formats()) {
    const Numbers x = kept(format, special_values(format));
    const Shape shape = {std::ssize(x)};
    for (const ir::OpDef* op : {&ops::kMaximum, &ops::kMinimum, &ops::kMultiplyOrZero}) {
      Graph graph("constants");
      const Value input = graph.input("x", shape, format.dtype);
      std::vector<Value> outputs;
      for (const double number : {0.0, -0.0, 2.0, -2.0, kInfinity, -kInfinity, kNotANumber}) {
        const Value constant = full_like(input, number);
        outputs.push_back(ir::apply(*op, {input, constant}));
        outputs.push_back(ir::apply(*op, {constant, input}));
      }
      graph.set_outputs(outputs);
      const std::vector<Array> inputs = {format.array(x)};
      EXPECT_TRUE(all_close(run(graph, inputs), ops::evaluate(graph, inputs))) << op->name;
    }
  }
}

ADJOIN_TEST_ON_DEVICES(Math);

// No graph operation is this function alone, so the test builds its kernel.
TEST(KernelMath, ExpOfNonpositiveHasTheBitsOfExp) {
  for (const Format& format : kFormats) {
    const Array x = format.array(arguments(format));
    const Array shorter = Array::empty(x.shape(), x.dtype());
    const Array general = Array::empty(x.shape(), x.dtype());
    const kernel::Buffer output = {kernel::Buffer::Space::Output, x.dtype(), x.size()};
    kernel::Builder builder({{kernel::Buffer::Space::Input, x.dtype(), x.size()}, output, output});
    builder.loop(0, x.size(), [&](const kernel::Index& i) {
      const kernel::Expr nonpositive = -abs(builder.load(0, i));
      builder.store(1, i, exp_of_nonpositive(nonpositive));
      builder.store(2, i, exp(nonpositive));
    });
    const auto function =
        cpu::load_object(cpu::generate_object(builder.finish(), cpu::host_target()));
    void* const buffers[] = {x.data(), shorter.data(), general.data()};
    (*function)(buffers, nullptr, nullptr, 0, 1);
    EXPECT_TRUE(all_close(shorter, general));
  }
}

TEST(KernelMath, Exp2KeepsItsErrorBoundInBothForms) {
  for (const Format& format : kFormats) {
    Numbers numbers = arguments(format);
    Random random(3);
    for (int i = 0; i < kSamples; ++i) {
      numbers.push_back(format.rounded(format.greatest_exponent + random.real(-2, 2)));
      numbers.push_back(format.rounded(format.least_exponent + random.real(-2, 2)));
    }
    const Array x = format.array(numbers);
    const Array general = Array::empty(x.shape(), x.dtype());
    const Array moderate = Array::empty(x.shape(), x.dtype());
    const kernel::Buffer output = {kernel::Buffer::Space::Output, x.dtype(), x.size()};
    kernel::Builder builder({{kernel::Buffer::Space::Input, x.dtype(), x.size()}, output, output});
    builder.loop(0, x.size(), [&](const kernel::Index& i) {
      builder.store(1, i, exp2_or_zero(builder.load(0, i)));
      builder.store(2, i, exp2_of_moderate(builder.load(0, i)));
    });
    const auto function =
        cpu::load_object(cpu::generate_object(builder.finish(), cpu::host_target()));
    void* const buffers[] = {x.data(), general.data(), moderate.data()};
    (*function)(buffers, nullptr, nullptr, 0, 1);

    const Numbers y = to_doubles(general);
    const Numbers z = to_doubles(moderate);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const double at = numbers[i];
      const long double exact = at <= format.least_exponent + 0.5 ? 0 : exp2l(at);
      ASSERT_LE(format.error_in_ulps(y[i], exact), format.bound(kernel::kExp2Bound)) << at;
      if (std::abs(at) <= kernel::greatest_moderate_exponent(format.dtype)) {
        ASSERT_EQ(z[i], y[i]) << at;
      }
    }
  }
}

}  // namespace
}  // namespace adjoin::test
