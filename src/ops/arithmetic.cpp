// Elementwise arithmetic on integers and floats, and conversion between dtypes.

#include <cmath>
#include <concepts>

#include "adjoin/elementwise.hpp"
#include "base/dtype_info.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using enum Accepts;
using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

// One element

template <class T>
T negated(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return x < 0;
  }
}

template <class T>
T magnitude(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::fabs(x);
  return is_negative(x) ? negated(x) : x;
}

template <class T>
T sign_of(T x) {
  if (std::isnan(x)) return x;
  return is_negative(x) ? static_cast<T>(-1) : static_cast<T>(x > 0);
}

double product_or_zero(double a, double b) {
  return std::isnan(a * b) && (a == 0 || b == 0) ? 0 : a * b;
}

template <class T>
struct Division {
  T quotient;
  T remainder;
};

/// The quotient is rounded down, so the remainder has the sign of `b`.
template <class T>
Division<T> floored_division(T a, T b) {
  if (b == 0) return {0, 0};
  if (is_negative(b) && b == static_cast<T>(-1)) return {negated(a), 0};
  if (a % b != 0 && is_negative(a) != is_negative(b)) return {(a / b) - 1, (a % b) + b};
  return {a / b, a % b};
}

template <std::floating_point T>
Division<T> floored_division(T a, T b) {
  T rest = std::fmod(a, b);
  if (b == 0) return {a / b, rest};
  T quotient = (a - rest) / b;  // A whole number, but for the rounding of this division.
  if (rest != 0 && (rest < 0) != (b < 0)) {
    rest += b;
    quotient -= 1;
  }
  const T below = std::floor(quotient);
  const T whole = quotient - below > 0.5 ? below + 1 : below;
  return {quotient == 0 ? std::copysign(T{0}, a / b) : whole,
          rest == 0 ? std::copysign(T{0}, b) : rest};
}

template <class T>
T power(T base, T exponent) {
  if (is_negative(exponent) && magnitude(base) != 1) return 0;
  std::uint64_t result = 1;
  auto factor = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0) result *= factor;
    factor *= factor;
  }
  return static_cast<T>(result);
}

double power(double base, double exponent) { return std::pow(base, exponent); }

// Derivatives

std::vector<Value> negative_transpose(const ir::Call& /*call*/, Types /*types*/,
                                      Values cotangents) {
  return {-cotangents[0]};
}

std::vector<Value> abs_jvp(const ir::Call& call, Values /*results*/, Values tangents) {
  return {scale(tangents[0], sign(call.operands[0]))};
}

std::vector<Value> add_jvp(const ir::Call& /*call*/, Values /*results*/, Values tangents) {
  return {add_tangents(tangents[0], tangents[1])};
}

std::vector<Value> add_transpose(const ir::Call& /*call*/, Types /*types*/, Values cotangents) {
  return {cotangents[0], cotangents[0]};
}

std::vector<Value> subtract_jvp(const ir::Call& /*call*/, Values /*results*/, Values tangents) {
  return {subtract_tangents(tangents[0], tangents[1])};
}

std::vector<Value> subtract_transpose(const ir::Call& /*call*/, Types /*types*/,
                                      Values cotangents) {
  return {cotangents[0], -cotangents[0]};
}

std::vector<Value> multiply_jvp(const ir::Call& call, Values /*results*/, Values tangents) {
  const Value& a = call.operands[0];
  const Value& b = call.operands[1];
  if (a.is(b) && tangents[0].is(tangents[1])) return {scale(tangents[0], a + a)};
  return {add_tangents(scale(tangents[0], b), scale(tangents[1], a))};
}

std::vector<Value> multiply_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  if (call.operands[0]) return {{}, scale(cotangents[0], call.operands[0])};
  ensure(static_cast<bool>(call.operands[1]), "a linear product has a known factor");
  return {scale(cotangents[0], call.operands[1]), {}};
}

/// `tangent / divisor`, with the guarantee of `scale`.
Value shrink(const Value& tangent, const Value& divisor) {
  return is_ordinary_constant(divisor) ? tangent / divisor : scale(tangent, reciprocal(divisor));
}

std::vector<Value> divide_jvp(const ir::Call& call, Values results, Values tangents) {
  const Value& divisor = call.operands[1];
  return {subtract_tangents(tangents[0] ? shrink(tangents[0], divisor) : Value(),
                            tangents[1] ? scale(tangents[1], results[0] / divisor) : Value())};
}

std::vector<Value> divide_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  ensure(static_cast<bool>(call.operands[1]), "a linear quotient has a known divisor");
  return {shrink(cotangents[0], call.operands[1]), {}};
}

std::vector<Value> remainder_jvp(const ir::Call& call, Values /*results*/, Values tangents) {
  if (!tangents[1]) return {tangents[0]};
  const Value quotient = floor_divide(call.operands[0], call.operands[1]);
  return {subtract_tangents(tangents[0], scale(tangents[1], quotient))};
}

std::vector<Value> pow_jvp(const ir::Call& call, Values results, Values tangents) {
  const Value& base = call.operands[0];
  const Value& exponent = call.operands[1];
  Value tangent;
  if (tangents[0]) {
    // Scaling by the exponent makes the slope of x⁰ zero even at x = 0.
    const std::optional<double> fixed = uniform_value(exponent);
    const Value lowered = fixed ? pow(base, *fixed - 1) : pow(base, exponent - 1);
    tangent = scale(tangents[0], scale(exponent, lowered));
  }
  if (tangents[1]) {
    // 0ᵖ is flat in p, though log 0 is infinite.
    const Value logarithm = log(where(equal(base, 0), 1, base));
    tangent = add_tangents(tangent, scale(tangents[1], scale(logarithm, results[0])));
  }
  return {tangent};
}

/// The operand that the result equals gets all of the derivative, or half in a tie.
std::vector<Value> extremum_jvp(const ir::Call& call, Values results, Values tangents) {
  const Value share = where(equal(call.operands[0], call.operands[1]), 0.5, ones_like(results[0]));
  Value tangent;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i]) continue;
    const Value weight = where(equal(call.operands[i], results[0]), share, 0);
    tangent = add_tangents(tangent, scale(tangents[i], weight));
  }
  return {tangent};
}

// Conversion

std::vector<TensorType> infer_convert(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  return {{operands[0].shape, attributes.dtype("dtype")}};
}

void evaluate_convert(const ir::OpDef& /*op*/, std::span<const Array> operands,
                      const ir::Attributes& /*attributes*/, std::span<Array> results) {
  dispatch_wide(operands[0].dtype(),
                [&]<class Wide>(Wide) { narrow(widen<Wide>(operands[0]), results[0]); });
}

std::vector<Value> convert_transpose(const ir::Call& /*call*/, Types types, Values cotangents) {
  return {astype(cotangents[0], types[0].dtype)};
}

// The rows

constexpr ir::OpDef kAbs =
    elementwise<Numbers>("abs", [](auto x) { return magnitude(x); }, {.jvp = abs_jvp});

constexpr ir::OpDef kSign =
    elementwise<Numbers>("sign", [](auto x) { return sign_of(x); }, {.jvp = zero_jvp});

constexpr ir::OpDef kWideFloorDivide = elementwise<Numbers>(
    "floor_divide", [](auto a, auto b) { return floored_division(a, b).quotient; });

/// A large quotient shows the rounding of each step, so narrow floats take them in f32, as NumPy.
void evaluate_floor_divide(const ir::OpDef& op, std::span<const Array> operands,
                           const ir::Attributes& attributes, std::span<Array> results) {
  constexpr ir::OpDef kNarrow = elementwise<Floats>("floor_divide", [](double a, double b) {
    return floored_division(static_cast<float>(a), static_cast<float>(b)).quotient;
  });
  const bool is_narrow = is_float(operands[0].dtype()) && operands[0].dtype() != DType::F64;
  (is_narrow ? kNarrow : kWideFloorDivide).evaluate(op, operands, attributes, results);
}

constexpr ir::OpDef kFloorDivide{.name = kWideFloorDivide.name,
                                 .family = ir::Family::Elementwise,
                                 .infer = kWideFloorDivide.infer,
                                 .evaluate = evaluate_floor_divide,
                                 .jvp = zero_jvp,
                                 .is_costly = true};

constexpr ir::OpDef kRemainder = elementwise<Numbers>(
    "remainder", [](auto a, auto b) { return floored_division(a, b).remainder; },
    {.jvp = remainder_jvp, .is_costly = true});

}  // namespace

constexpr ir::OpDef kConvert{.name = "convert",
                             .family = ir::Family::Elementwise,
                             .infer = infer_convert,
                             .evaluate = evaluate_convert,
                             .jvp = linear_jvp,
                             .transpose = convert_transpose};

constexpr ir::OpDef kNegative =
    elementwise<Numbers>("negative", [](auto x) { return negated(x); },
                         {.jvp = linear_jvp, .transpose = negative_transpose});

constexpr ir::OpDef kAdd =
    elementwise<Numbers>("add", []<class T>(T a, T b) { return static_cast<Wrapping<T>>(a) + b; },
                         {.jvp = add_jvp, .transpose = add_transpose});

constexpr ir::OpDef kSubtract = elementwise<Numbers>(
    "subtract", []<class T>(T a, T b) { return static_cast<Wrapping<T>>(a) - b; },
    {.jvp = subtract_jvp, .transpose = subtract_transpose});

constexpr ir::OpDef kMultiply = elementwise<Numbers>(
    "multiply", []<class T>(T a, T b) { return static_cast<Wrapping<T>>(a) * b; },
    {.jvp = multiply_jvp, .transpose = multiply_transpose});

constexpr ir::OpDef kMultiplyOrZero = elementwise<Floats>(
    "multiply_or_zero", [](double a, double b) { return product_or_zero(a, b); },
    {.jvp = multiply_jvp, .transpose = multiply_transpose});

constexpr ir::OpDef kDivide =
    elementwise<Floats>("divide", [](double a, double b) { return a / b; },
                        {.jvp = divide_jvp, .transpose = divide_transpose});

constexpr ir::OpDef kPow =
    elementwise<Numbers>("pow", [](auto base, auto exponent) { return power(base, exponent); },
                         {.jvp = pow_jvp, .is_costly = true});

constexpr ir::OpDef kMaximum =
    elementwise<Numbers>("maximum", [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; },
                         {.jvp = extremum_jvp});

constexpr ir::OpDef kMinimum =
    elementwise<Numbers>("minimum", [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; },
                         {.jvp = extremum_jvp});

OpList arithmetic_primitives() {
  return {&kConvert,        &kNegative, &kAbs,         &kSign,      &kAdd, &kSubtract, &kMultiply,
          &kMultiplyOrZero, &kDivide,   &kFloorDivide, &kRemainder, &kPow, &kMaximum,  &kMinimum};
}

// From the public functions to the rows

namespace {

Value apply_binary(const ir::OpDef& op, const Operand& a, const Operand& b, DType dtype) {
  return ir::apply(op, align(op.name, a, b, dtype));
}

/// The dtype for an operation that counts two bools as integers.
DType numeric_dtype(const Operand& a, const Operand& b) {
  const DType dtype = common_dtype(a, b);
  return dtype == DType::Bool ? DType::I32 : dtype;
}

/// Each multiplication rounds, so this many cost a few units in the last place.
constexpr int kLargestMultipliedPower = 8;

Value multiplied_power(const Value& base, int exponent) {
  if (exponent <= 1) return exponent == 0 ? ones_like(base) : base;
  const Value wide = is_half(base.dtype()) && exponent > 2 ? astype(base, DType::F32) : base;
  const Value root = multiplied_power(wide, exponent / 2);
  return astype(exponent % 2 == 0 ? root * root : root * root * wide, base.dtype());
}

}  // namespace
}  // namespace adjoin::ops

namespace adjoin {

Value astype(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x.with_weakness(false);
  if (is_complex(dtype)) {
    const DType part = part_dtype(dtype);
    return make_complex(astype(real(x), part),
                        is_complex(x.dtype()) ? astype(imag(x), part) : Operand(0));
  }
  if (is_complex(x.dtype())) return dtype == DType::Bool ? not_equal(x, 0) : astype(real(x), dtype);
  return ir::apply(ops::kConvert, {x}, {{"dtype", dtype}});
}

Value negative(const Value& x) { return ir::apply(ops::kNegative, {x}); }

Value abs(const Value& x) {
  if (is_complex(x.dtype())) return hypot(real(x), imag(x));
  return x.dtype() == DType::Bool ? x : ir::apply(ops::kAbs, {x});
}

Value sign(const Value& x) {
  if (!is_complex(x.dtype())) return ir::apply(ops::kSign, {x});
  return where(equal(x, 0), 0, x / abs(x));
}

Value square(const Value& x) {
  return ops::apply_binary(ops::kMultiply, x, x, ops::numeric_dtype(x, x));
}

Value reciprocal(const Value& x) {
  return divide(1, astype(x, ops::real_dtype(x.dtype())).with_weakness(x.is_weak()));
}

Value add(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kAdd, logical_or, a, b);
}

Value subtract(const Operand& a, const Operand& b) {
  return ops::apply_binary(ops::kSubtract, a, b, ops::common_dtype(a, b));
}

Value multiply(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kMultiply, logical_and, a, b);
}

Value divide(const Operand& a, const Operand& b) {
  return ops::apply_binary(ops::kDivide, a, b, ops::real_dtype(ops::common_dtype(a, b)));
}

Value floor_divide(const Operand& a, const Operand& b) {
  return ops::apply_binary(ops::kFloorDivide, a, b, ops::numeric_dtype(a, b));
}

Value remainder(const Operand& a, const Operand& b) {
  return ops::apply_binary(ops::kRemainder, a, b, ops::numeric_dtype(a, b));
}

Value pow(const Operand& base, const Operand& exponent) {
  const std::vector<Value> operands =
      ops::align("pow", base, exponent, ops::numeric_dtype(base, exponent));
  const std::optional<double> fixed = ops::uniform_value(operands[1]);
  if (fixed && *fixed >= 0 && *fixed <= ops::kLargestMultipliedPower &&
      *fixed == std::floor(*fixed)) {
    return ops::multiplied_power(operands[0], static_cast<int>(*fixed))
        .with_weakness(operands[0].is_weak());
  }
  if (fixed == -1.0 && is_inexact(operands[0].dtype())) return reciprocal(operands[0]);
  return ir::apply(ops::kPow, operands);
}

Value maximum(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kMaximum, logical_or, a, b);
}

Value minimum(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kMinimum, logical_and, a, b);
}

}  // namespace adjoin
