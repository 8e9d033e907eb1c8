// Elementwise functions that are formulas in the primitives. A formula picks its way around
// overflow and cancellation, so each has slopes of its own.

#include <cmath>
#include <limits>
#include <numbers>

#include "adjoin/elementwise.hpp"
#include "base/dtype_info.hpp"
#include "ops/batching.hpp"
#include "ops/complex.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"
#include "ops/slopes.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Above this, exp(x) is about to overflow an f32. Taking `kExponentShift` off such an x is exact,
/// and leaves an exponential beside which 1 vanishes even in f64.
constexpr double kLargeExponent = 88;
constexpr double kExponentShift = 44;
/// Above this, x² is about to overflow an f32, and 1 + x is x even in f64.
constexpr double kLargeRoot = 1e18;

Value bits_of(const Value& x) {
  if (is_half(x.dtype())) return bitcast(x, DType::I16);
  return bitcast(x, x.dtype() == DType::F32 ? DType::I32 : DType::I64);
}

// Values

/// sqrt(1 - x²), accurate near ±1.
Value complement(const Value& x) {
  return is_complex(x.dtype()) ? sqrt(1 - x) * sqrt(1 + x) : sqrt((1 - x) * (1 + x));
}

Value tan_value(const Value& x) { return sin(x) / cos(x); }
Value asin_value(const Value& x) { return atan2(x, complement(x)); }
Value acos_value(const Value& x) { return atan2(complement(x), x); }
Value atan_value(const Value& x) { return atan2(x, 1); }

Value sinh_value(const Value& x) {
  const Value is_large = abs(x) > kLargeExponent;
  const Value grown = expm1(where(is_large, abs(x) - kExponentShift, abs(x)));
  return copysign(
      where(is_large, grown * (std::exp(kExponentShift) / 2), 0.5 * (grown + grown / (grown + 1))),
      x);
}

Value cosh_value(const Value& x) {
  const Value is_large = abs(x) > kLargeExponent;
  const Value grown = exp(where(is_large, abs(x) - kExponentShift, abs(x)));
  return where(is_large, grown * (std::exp(kExponentShift) / 2), 0.5 * grown + 0.5 / grown);
}

/// log1p(excess), or for a large x, where `excess` has overflowed, log(2x).
Value area_logarithm(const Value& x, const Value& excess) {
  const Value is_large = x > kLargeRoot;
  const Value logarithm = log1p(where(is_large, x, excess));
  return where(is_large, logarithm + std::numbers::ln2, logarithm);
}

Value asinh_value(const Value& x) {
  return copysign(area_logarithm(abs(x), abs(x) + square(x) / (1 + sqrt(1 + square(x)))), x);
}

Value acosh_value(const Value& x) { return area_logarithm(x, x - 1 + sqrt(x - 1) * sqrt(x + 1)); }

Value atanh_value(const Value& x) { return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x); }

template <int base>
Value logarithm_value(const Value& x) {
  const Value estimate = log(x) / std::log(base);
  const Value whole = round(estimate);
  // Subnormals have too few digits to tell a power of 10 from its neighbours.
  const double least = x.dtype() == DType::F32 ? std::numeric_limits<float>::min()
                                               : std::numeric_limits<double>::min();
  const Value is_power = equal(pow(base, whole), x);
  return where(base == 2 ? is_power : is_power & (x >= least), whole, estimate);
}

/// a - b, but 0 for two equal infinities.
Value gap(const Value& a, const Value& b) { return where(isinf(a) & equal(a, b), 0, a - b); }

Value logaddexp_value(const Value& a, const Value& b) {
  return maximum(a, b) + log1p(exp(-abs(gap(a, b))));
}

Value hypot_value(const Value& a, const Value& b) {
  // A power of two brings the squares into range, and loses no digit that counts, even where
  // subnormals are flushed.
  const bool is_single = a.dtype() == DType::F32;
  const double limit = is_single ? 0x1p50 : 0x1p480;
  const double factor = is_single ? 0x1p90 : 0x1p600;
  const Value larger = maximum(abs(a), abs(b));
  const Value unit =
      where(larger > limit, 1 / factor, where(larger < 1 / limit, factor, ones_like(a)));
  return where(isinf(a) | isinf(b), kInfinity, sqrt(square(a * unit) + square(b * unit)) / unit);
}

Value next_float(const Value& x, const Value& toward) {
  const Value bits = bits_of(x);
  const Value neighbour = where(equal(x < toward, x > 0), bits + 1, bits - 1);
  const Value least = bits_of(copysign(zeros_like(x), toward)) + 1;
  const Value next = where(equal(x, 0), least, neighbour);
  const Value stays = isnan(toward) | equal(x, toward);
  return bitcast(where(isnan(x), bits, where(stays, bits_of(toward), next)), x.dtype());
}

// The rows

template <auto formula>
struct Formula {
  static constexpr bool kIsUnary = std::is_invocable_v<decltype(formula), Value>;

  static std::vector<TensorType> infer(const ir::OpDef& op, std::span<const TensorType> operands,
                                       const ir::Attributes& /*attributes*/) {
    const TensorType type = elementwise_type(op, operands, kIsUnary ? 1 : 2, Accepts::Floats);
    if (is_half(type.dtype)) {
      fail<DTypeError>("{}: expected f32 or f64, got {}", op.name, to_string(type));
    }
    return {type};
  }

  static std::vector<Value> decompose(const ir::Call& call) {
    if constexpr (kIsUnary) {
      return {formula(call.operands[0])};
    } else {
      return {formula(call.operands[0], call.operands[1])};
    }
  }
};

/// A function of one operand, or a symmetric one of two.
template <auto formula, class Slope>
constexpr ir::OpDef smooth(std::string_view name, Slope /*slope*/) {
  return {.name = name,
          .family = ir::Family::Composite,
          .infer = Formula<formula>::infer,
          .jvp = slope_jvp<Slope>,
          .decompose = Formula<formula>::decompose,
          .batch = batch_leading_axes};
}

constexpr ir::OpDef kTan = smooth<tan_value>("tan", [](Point at) { return 1 + square(at.y); });
constexpr ir::OpDef kAsin =
    smooth<asin_value>("asin", [](Point at) { return 1 / complement(at.x); });
constexpr ir::OpDef kAcos =
    smooth<acos_value>("acos", [](Point at) { return -1 / complement(at.x); });
constexpr ir::OpDef kAtan =
    smooth<atan_value>("atan", [](Point at) { return 1 / (1 + square(at.x)); });
constexpr ir::OpDef kSinh = smooth<sinh_value>("sinh", [](Point at) { return cosh(at.x); });
constexpr ir::OpDef kCosh = smooth<cosh_value>("cosh", [](Point at) { return sinh(at.x); });
constexpr ir::OpDef kAsinh = smooth<asinh_value>("asinh", [](Point at) {
  if (!is_complex(at.x.dtype())) return 1 / hypot(at.x, 1);
  return 1 / complement(make_complex(-imag(at.x), real(at.x)));
});
constexpr ir::OpDef kAcosh =
    smooth<acosh_value>("acosh", [](Point at) { return 1 / (sqrt(at.x - 1) * sqrt(at.x + 1)); });
constexpr ir::OpDef kAtanh =
    smooth<atanh_value>("atanh", [](Point at) { return 1 / ((1 - at.x) * (1 + at.x)); });
constexpr ir::OpDef kLog2 =
    smooth<logarithm_value<2>>("log2", [](Point at) { return std::numbers::log2e / at.x; });
constexpr ir::OpDef kLog10 =
    smooth<logarithm_value<10>>("log10", [](Point at) { return std::numbers::log10e / at.x; });
constexpr ir::OpDef kLogAddExp = smooth<logaddexp_value>(
    "logaddexp", [](Point at) { return exp(-logaddexp(gap(at.other, at.x), 0)); });
constexpr ir::OpDef kHypot = smooth<hypot_value>("hypot", [](Point at) {
  // Where the quotient is 0 / 0 or ∞ / ∞, its limit along an axis.
  return where(isinf(at.x) | equal(at.y, 0), sign(at.x), at.x / at.y);
});

// From the public functions to the rows

/// Halves compute in f32, and are rounded once.
Value apply_formula(const ir::OpDef& op, std::vector<Value> operands) {
  const DType dtype = real_dtype(operands[0].dtype());
  const bool is_weak = operands[0].is_weak();
  for (Value& operand : operands) operand = astype(operand, working_dtype(dtype));
  return astype(ir::apply(op, operands), dtype).with_weakness(is_weak);
}

std::vector<Value> align_reals(std::string_view operation, const Operand& a, const Operand& b) {
  std::vector<Value> operands = align(operation, a, b, real_dtype(common_dtype(a, b)));
  require_real(operation, operands[0]);
  return operands;
}

}  // namespace

OpList formula_composites() {
  return {&kTan,   &kAsin,  &kAcos, &kAtan,  &kSinh,      &kCosh, &kAsinh,
          &kAcosh, &kAtanh, &kLog2, &kLog10, &kLogAddExp, &kHypot};
}

}  // namespace adjoin::ops

namespace adjoin {

Value tan(const Value& x) { return ops::apply_formula(ops::kTan, {x}); }
Value asin(const Value& x) { return ops::apply_formula(ops::kAsin, {x}); }
Value acos(const Value& x) { return ops::apply_formula(ops::kAcos, {x}); }
Value atan(const Value& x) { return ops::apply_formula(ops::kAtan, {x}); }
Value sinh(const Value& x) { return ops::apply_formula(ops::kSinh, {x}); }
Value cosh(const Value& x) { return ops::apply_formula(ops::kCosh, {x}); }
Value asinh(const Value& x) { return ops::apply_formula(ops::kAsinh, {x}); }
Value acosh(const Value& x) { return ops::apply_formula(ops::kAcosh, {x}); }
Value atanh(const Value& x) { return ops::apply_formula(ops::kAtanh, {x}); }
Value log2(const Value& x) { return ops::apply_formula(ops::kLog2, {x}); }
Value log10(const Value& x) { return ops::apply_formula(ops::kLog10, {x}); }

Value logaddexp(const Operand& a, const Operand& b) {
  return ops::apply_formula(ops::kLogAddExp, ops::align_reals("logaddexp", a, b));
}

Value hypot(const Operand& a, const Operand& b) {
  return ops::apply_formula(ops::kHypot, ops::align_reals("hypot", a, b));
}

Value nextafter(const Operand& x, const Operand& toward) {
  const std::vector<Value> operands = ops::align_reals("nextafter", x, toward);
  // The step is made of bits, so it has no derivative. Taking away a zero that has one is exact.
  const Value& from = operands[0];
  return ops::next_float(from, operands[1]) - where(isfinite(from), stop_gradient(from) - from, 0);
}

Value signbit(const Value& x) {
  ops::require_real("signbit", x);
  return (is_float(x.dtype()) ? ops::bits_of(x) : x) < 0;
}

Value copysign(const Operand& magnitude, const Operand& sign) {
  const std::vector<Value> operands = ops::align_reals("copysign", magnitude, sign);
  const Value& x = operands[0];
  return where(equal(signbit(x), signbit(operands[1])), x, -x);
}

Value positive(const Value& x) { return x; }

Value trunc(const Value& x) {
  ops::require_real("trunc", x);
  return is_float(x.dtype()) ? where(x < 0, ceil(x), floor(x)) : x;
}

Value logical_xor(const Operand& a, const Operand& b) {
  const std::vector<Value> operands = ops::align("logical_xor", a, b, DType::Bool);
  return not_equal(operands[0], operands[1]);
}

Value clip(const Value& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  ops::require_real("clip", x);
  const Value raised = low ? maximum(x, *low) : x;
  return high ? minimum(raised, *high) : raised;
}

}  // namespace adjoin
