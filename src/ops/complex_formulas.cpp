// Elementwise functions of a complex number, in terms of its parts. None overflows before its
// result does, and the sign of a zero chooses the side of a branch cut. The inverse functions and
// `tanh` use the identities in Kahan, "Branch Cuts for Complex Elementary Functions" (1987).

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <utility>

#include "adjoin/elementwise.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Beyond these, a sum of two parts may overflow an f32, or half of one lose digits.
constexpr double kHuge = 0x1p100;
constexpr double kTiny = 0x1p-100;
/// Above this, exp(x) is about to overflow an f32.
constexpr double kLargeExponent = 88;
/// Above this, tanh(x) rounds to 1 even in f64.
constexpr double kSaturation = 20;

bool is_real(const Parts& z) { return uniform_value(z.imag) == 0.0; }

/// A product in which an exact 0 silences an infinity.
Value times(const Value& a, const Value& b) { return ir::apply(kMultiplyOrZero, {a, b}); }

Value larger_part(const Parts& z) { return maximum(abs(z.real), abs(z.imag)); }

Parts choose(const Value& condition, const Parts& z, const Parts& w) {
  return {where(condition, z.real, w.real), where(condition, z.imag, w.imag)};
}

/// Smith's method, which never squares the divisor.
Parts quotient(const Parts& z, const Parts& w) {
  if (is_real(w)) return {z.real / w.real, z.imag / w.real};
  const Value unit = where(maximum(larger_part(z), larger_part(w)) > kHuge, 0.5, ones_like(z.real));
  // Turning both by a right angle makes the divisor's real part the larger one.
  const Value is_flat = abs(w.real) >= abs(w.imag);
  const auto upright = [&](const Parts& x) {
    const Parts turned = choose(is_flat, x, {x.imag, -x.real});
    return Parts{turned.real * unit, turned.imag * unit};
  };
  const auto [a, b] = upright(z);
  const auto [c, d] = upright(w);
  const Value slope = where(equal(c, 0), 0, d / c);
  const Value divisor = c + d * slope;
  return {(a + times(b, slope)) / divisor, (b - times(a, slope)) / divisor};
}

Parts exponential(const Parts& z) {
  const Value is_large = z.real > kLargeExponent;
  const Value first = exp(where(is_large, z.real / 2, z.real));
  const Value second = where(is_large, first, 1);
  return {times(times(first, cos(z.imag)), second), times(times(first, sin(z.imag)), second)};
}

Parts exponential_minus_one(const Parts& z) {
  const Parts grown = exponential(z);
  const Value near = expm1(z.real) * cos(z.imag) - 2 * square(sin(z.imag / 2));
  return {where(z.real > 1, grown.real - 1, near), grown.imag};
}

Value log_magnitude(const Parts& z) {
  const Value larger = larger_part(z);
  const Value smaller = minimum(abs(z.real), abs(z.imag));
  const Value is_near_one = (larger > 0.5) & (larger < 2);
  const Value ratio = where(equal(larger, smaller), 1, smaller / larger);
  const Value excess =
      where(is_near_one, (larger - 1) * (larger + 1) + square(smaller), square(ratio));
  return where(is_near_one, 0, log(larger)) + log1p(excess) / 2;
}

Parts logarithm(const Parts& z) { return {log_magnitude(z), atan2(z.imag, z.real)}; }

Parts logarithm_of_one_plus(const Parts& z) {
  const Parts far = logarithm({1 + z.real, z.imag});
  const Value near = log1p(z.real * (2 + z.real) + square(z.imag)) / 2;
  return {where(larger_part(z) < 0.5, near, far.real), far.imag};
}

Parts scaled(const Parts& z, double factor) { return {z.real * factor, z.imag * factor}; }

Parts root(const Parts& z) {
  const Value larger = larger_part(z);
  const Value unit = where(larger > kHuge, 0.5, where(larger < kTiny, 0x1p30, ones_like(larger)));
  const Value a = abs(z.real) * square(unit);
  const Value major = sqrt((a + hypot(a, z.imag * square(unit))) / 2) / unit;
  const Value minor = where(equal(major, 0), 0, abs(z.imag) / (2 * major));
  const Value is_left = z.real < 0;
  return choose(isinf(z.imag), {full_like(a, kInfinity), z.imag},
                {where(is_left, minor, major), copysign(where(is_left, major, minor), z.imag)});
}

/// 0 to the power 0 is 1.
Parts power(const Parts& z, const Parts& w) {
  return exponential(complex_product(kMultiplyOrZero, logarithm(z), w));
}

Parts hyperbolic_sine(const Parts& z) {
  return {times(sinh(z.real), cos(z.imag)), times(cosh(z.real), sin(z.imag))};
}

Parts hyperbolic_cosine(const Parts& z) {
  return {times(cosh(z.real), cos(z.imag)), times(sinh(z.real), sin(z.imag))};
}

Parts hyperbolic_tangent(const Parts& z) {
  const Value tangent = tan(z.imag);
  const Value secant_squared = 1 + square(tangent);
  const Value sine = sinh(z.real);
  const Value divisor = 1 + secant_squared * square(sine);
  return choose(abs(z.real) > kSaturation,
                {sign(z.real), 4 * tangent / secant_squared * exp(-2 * abs(z.real))},
                {secant_squared * sqrt(1 + square(sine)) * sine / divisor, tangent / divisor});
}

Parts arc_sine(const Parts& z) {
  const Parts below = root({1 - z.real, -z.imag});
  const Parts above = root({1 + z.real, z.imag});
  return {atan2(z.real, below.real * above.real - below.imag * above.imag),
          asinh(below.real * above.imag - below.imag * above.real)};
}

Parts arc_cosine(const Parts& z) {
  const Parts below = root({1 - z.real, -z.imag});
  const Parts above = root({1 + z.real, z.imag});
  return {2 * atan2(below.real, above.real),
          asinh(above.real * below.imag - above.imag * below.real)};
}

Parts area_cosine(const Parts& z) {
  const Parts below = root({z.real - 1, z.imag});
  const Parts above = root({z.real + 1, z.imag});
  return {asinh(below.real * above.real + below.imag * above.imag),
          2 * atan2(below.imag, above.real)};
}

Parts area_tangent(const Parts& z) {
  const Parts above = logarithm_of_one_plus(z);
  const Parts below = logarithm_of_one_plus({-z.real, -z.imag});
  return {(above.real - below.real) / 2, (above.imag - below.imag) / 2};
}

Parts times_i(const Parts& z) { return {-z.imag, z.real}; }

template <auto function>
Parts unary(const Parts& z, const Parts& /*w*/) {
  return function(z);
}

/// f(iz) / i, which leads from a circular function to its hyperbolic one, and back.
template <auto function>
Parts turned(const Parts& z, const Parts& /*w*/) {
  const Parts result = function(times_i(z));
  return {result.imag, -result.real};
}

using Row = std::pair<std::string_view, ComplexFormula>;

constexpr auto kFormulas = std::to_array<Row>({
    {"divide", quotient},
    {"pow", power},
    {"sqrt", unary<root>},
    {"exp", unary<exponential>},
    {"expm1", unary<exponential_minus_one>},
    {"log", unary<logarithm>},
    {"log1p", unary<logarithm_of_one_plus>},
    {"log2",
     [](const Parts& z, const Parts&) { return scaled(logarithm(z), std::numbers::log2e); }},
    {"log10",
     [](const Parts& z, const Parts&) { return scaled(logarithm(z), std::numbers::log10e); }},
    {"sin", turned<hyperbolic_sine>},
    {"cos", [](const Parts& z, const Parts&) { return hyperbolic_cosine(times_i(z)); }},
    {"tan", turned<hyperbolic_tangent>},
    {"sinh", unary<hyperbolic_sine>},
    {"cosh", unary<hyperbolic_cosine>},
    {"tanh", unary<hyperbolic_tangent>},
    {"asin", unary<arc_sine>},
    {"acos", unary<arc_cosine>},
    {"atan", turned<area_tangent>},
    {"asinh", turned<arc_sine>},
    {"acosh", unary<area_cosine>},
    {"atanh", unary<area_tangent>},
});

}  // namespace

ComplexFormula complex_formula(std::string_view name) {
  const auto* const row = std::ranges::find(kFormulas, name, &Row::first);
  return row == kFormulas.end() ? nullptr : row->second;
}

Parts complex_product(const ir::OpDef& product, const Parts& z, const Parts& w) {
  const auto of = [&](const Value& a, const Value& b) { return ir::apply(product, {a, b}); };
  if (is_real(w)) return {of(z.real, w.real), of(z.imag, w.real)};
  if (is_real(z)) return {of(z.real, w.real), of(z.real, w.imag)};
  return {of(z.real, w.real) - of(z.imag, w.imag), of(z.real, w.imag) + of(z.imag, w.real)};
}

}  // namespace adjoin::ops
