// Elementwise functions of real numbers. A row gives the value, then the slope in terms of the
// operand x and the result y.

#include <cmath>
#include <numbers>

#include "adjoin/elementwise.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/slopes.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

template <class Function, class Slope>
constexpr ir::OpDef smooth(std::string_view name, Function function, Slope /*slope*/,
                           bool is_costly = true) {
  return elementwise<Accepts::Floats>(name, function,
                                      {.jvp = slope_jvp<Slope>, .is_costly = is_costly});
}

template <class Function>
constexpr ir::OpDef rounding(std::string_view name, Function function) {
  return elementwise<Accepts::Floats>(name, function, {.jvp = zero_jvp});
}

constexpr ir::OpDef kExp =
    smooth("exp", [](double x) { return std::exp(x); }, [](Point at) { return at.y; });

constexpr ir::OpDef kExpm1 =
    smooth("expm1", [](double x) { return std::expm1(x); }, [](Point at) { return exp(at.x); });

constexpr ir::OpDef kLog =
    smooth("log", [](double x) { return std::log(x); }, [](Point at) { return 1 / at.x; });

constexpr ir::OpDef kLog1p = smooth(
    "log1p", [](double x) { return std::log1p(x); }, [](Point at) { return 1 / (1 + at.x); });

constexpr ir::OpDef kSin =
    smooth("sin", [](double x) { return std::sin(x); }, [](Point at) { return cos(at.x); });

constexpr ir::OpDef kCos =
    smooth("cos", [](double x) { return std::cos(x); }, [](Point at) { return -sin(at.x); });

constexpr ir::OpDef kTanh = smooth(
    "tanh", [](double x) { return std::tanh(x); }, [](Point at) { return 1 - square(at.y); });

constexpr ir::OpDef kFloor = rounding("floor", [](double x) { return std::floor(x); });
constexpr ir::OpDef kCeil = rounding("ceil", [](double x) { return std::ceil(x); });
constexpr ir::OpDef kRound = rounding("round", [](double x) { return std::nearbyint(x); });

std::vector<Value> atan2_jvp(const ir::Call& call, std::span<const Value> /*results*/,
                             std::span<const Value> tangents) {
  const Value length = hypot(call.operands[0], call.operands[1]);
  const auto slope = [&](const Value& other) {
    return where(isinf(length), 0, other / length / length);
  };
  return {subtract_tangents(scale(tangents[0], slope(call.operands[1])),
                            scale(tangents[1], slope(call.operands[0])))};
}

constexpr ir::OpDef kAtan2 =
    elementwise<Accepts::Floats>("atan2", [](double y, double x) { return std::atan2(y, x); },
                                 {.jvp = atan2_jvp, .is_costly = true});

Value apply_real(const ir::OpDef& op, const Value& x) {
  return ir::apply(op, {astype(x, real_dtype(x.dtype())).with_weakness(x.is_weak())});
}

Value apply_rounding(const ir::OpDef& op, const Value& x) {
  return is_inexact(x.dtype()) ? ir::apply(op, {x}) : x;
}

}  // namespace

constexpr ir::OpDef kSqrt = smooth(
    "sqrt", [](double x) { return std::sqrt(x); }, [](Point at) { return 0.5 / at.y; },
    /*is_costly=*/false);

constexpr ir::OpDef kErf = smooth(
    "erf", [](double x) { return std::erf(x); },
    [](Point at) { return 2 * std::numbers::inv_sqrtpi * exp(-square(at.x)); });

OpList real_function_primitives() {
  return {&kSqrt, &kExp, &kExpm1, &kLog,  &kLog1p, &kSin,  &kCos,
          &kTanh, &kErf, &kFloor, &kCeil, &kRound, &kAtan2};
}

}  // namespace adjoin::ops

namespace adjoin {

Value sqrt(const Value& x) { return ops::apply_real(ops::kSqrt, x); }
Value rsqrt(const Value& x) { return reciprocal(sqrt(x)); }
Value exp(const Value& x) { return ops::apply_real(ops::kExp, x); }
Value expm1(const Value& x) { return ops::apply_real(ops::kExpm1, x); }
Value log(const Value& x) { return ops::apply_real(ops::kLog, x); }
Value log1p(const Value& x) { return ops::apply_real(ops::kLog1p, x); }
Value sin(const Value& x) { return ops::apply_real(ops::kSin, x); }
Value cos(const Value& x) { return ops::apply_real(ops::kCos, x); }
Value tanh(const Value& x) { return ops::apply_real(ops::kTanh, x); }
Value erf(const Value& x) { return ops::apply_real(ops::kErf, x); }
Value atan2(const Operand& y, const Operand& x) {
  return ir::apply(ops::kAtan2,
                   ops::align("atan2", y, x, ops::real_dtype(ops::common_dtype(y, x))));
}
Value floor(const Value& x) { return ops::apply_rounding(ops::kFloor, x); }
Value ceil(const Value& x) { return ops::apply_rounding(ops::kCeil, x); }
Value round(const Value& x) {
  const auto of = [](const Value& part) { return ops::apply_rounding(ops::kRound, part); };
  return is_complex(x.dtype()) ? make_complex(of(real(x)), of(imag(x))) : of(x);
}

}  // namespace adjoin
