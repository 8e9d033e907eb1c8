// ONNX's elementwise operators. Unlike ours, they never promote: operands have the result's dtype.
#include <array>
#include <limits>

#include "adjoin/elementwise.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/narrow.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

using Binary = Value (*)(const Operand&, const Operand&);

template <Value (*Function)(const Value&)>
Results unary(const Call& call) {
  return Function(call.input(0));
}

/// Combines all the inputs, from the left.
template <Binary Function>
Results combine(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  Value result = values.front();
  for (const Value& value : values.subspan(1)) result = Function(result, value);
  return result;
}

Results identity(const Call& call) { return call.input(0); }

/// Before opset 13 it took integers too, and truncated its result.
Results error_function(const Call& call) {
  return astype(erf(call.input(0)), call.input(0).dtype());
}

/// A log-softmax that is spelt out gets the accuracy of the operator.
Results logarithm(const Call& call) {
  const Value total = call.input(0);
  const Value exponents = call.input_before({"ReduceSum", "Exp"});
  if (!exponents || exponents.rank() != total.rank()) return log(total);
  Axes summed = axes_between(0, total.rank());
  std::erase_if(summed, [&](int64_t axis) { return total.extent(axis) != 1; });
  return astype(log_total(widen_half(exponents), summed), total.dtype());
}

Results is_infinite(const Call& call) {
  const Value x = call.input(0);
  Value result = isinf(x);
  if (!call.flag("detect_negative", true)) result = logical_and(result, x > 0);
  if (!call.flag("detect_positive", true)) result = logical_and(result, x < 0);
  return result;
}

Results quotient(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  return truncating_divide(values[0], values[1]);
}

/// With `fmod`, the result has the dividend's sign, as in C.
Results modulo(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  const Value& a = values[0];
  const Value& b = values[1];
  if (!call.flag("fmod", false)) return a % b;
  if (is_float(a.dtype())) return sign(a) * (abs(a) % abs(b));
  const Value floored = a % b;
  return where(logical_and(not_equal(floored, 0), not_equal(a < 0, b < 0)), floored - b, floored);
}

/// The exponent may have any dtype; the result has the base's.
Results power(const Call& call) {
  const Value base = call.input(0);
  const Value exponent = call.input(1);
  DType working = promote(base.dtype(), exponent.dtype());
  if (!is_float(base.dtype()) && is_float(exponent.dtype())) working = DType::F64;
  Value converted = astype(exponent, working);
  if (is_constant(exponent)) converted = fold(converted);
  return astype(pow(astype(base, working), converted), base.dtype());
}

Results average(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  Value total = widen_half(values.front());
  for (const Value& value : values.subspan(1)) total = total + widen_half(value);
  return astype(total / values.size(), values.front().dtype());
}

Results choose(const Call& call) {
  const std::span<const Value> branches = call.inputs_alike(1);
  return where(call.input(0), branches[0], branches[1]);
}

Results clip_by_attributes(const Call& call) {
  using Limits = std::numeric_limits<float>;
  return minimum(maximum(call.input(0), call.real("min", Limits::lowest())),
                 call.real("max", Limits::max()));
}

Results clip_by_inputs(const Call& call) {
  Value x = call.input(0);
  if (const Value low = call.input(1)) x = maximum(x, low);
  if (const Value high = call.input(2)) x = minimum(x, high);
  return x;
}

Results cast_to_narrow(const Call& call, const NarrowType& type) {
  using Kind = NarrowType::Kind;
  Value x = call.input(0);
  // Before opset 24, an infinity did not saturate in these types.
  if (call.opset() < 24 && type.kind == Kind::UnsignedZero && is_float(x.dtype()))
    x = where(isinf(x), std::numeric_limits<double>::quiet_NaN(), x);
  const std::string direction = call.choice("round_mode", {"up", "down", "nearest"});
  const bool saturates =
      type.kind == Kind::Integer ? is_float(x.dtype()) : call.flag("saturate", true);
  return {narrow(x, type, {saturates, direction}), &type};
}

Results cast(const Call& call) {
  if (const NarrowType* const type = find_narrow_type(call.integer("to")))
    return cast_to_narrow(call, *type);
  return astype(call.input(0), dtype_from_code(call.integer("to")));
}

Results cast_like(const Call& call) {
  if (const NarrowType* const type = call.narrow_type(1)) return cast_to_narrow(call, *type);
  return astype(call.input(0), call.input(1).dtype());
}

Results reinterpret(const Call& call) {
  const Value x = call.input(0);
  const DType dtype = dtype_from_code(call.integer("to"));
  const Value bits = bitcast(x.dtype() == DType::Bool ? astype(x, DType::U8) : x,
                             dtype == DType::Bool ? DType::U8 : dtype);
  return astype(bits, dtype);
}

Results shift(const Call& call) {
  const std::span<const Value> values = call.inputs_alike();
  if (!call.has("direction")) throw FormatError("expected an attribute 'direction'");
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return (is_left ? bitwise_left_shift : bitwise_right_shift)(values[0], values[1]);
}

constexpr Signature kTwo{2, 2};
constexpr Signature kOneOrMore{1, kAnyNumber};

constexpr auto kOperators = std::to_array<Operator>({
    {"Identity", 1, identity},
    {"Abs", 6, unary<abs>},
    {"Neg", 6, unary<negative>},
    {"Sign", 9, unary<sign>},
    {"Reciprocal", 6, unary<reciprocal>},
    {"Sqrt", 6, unary<sqrt>},
    {"Exp", 6, unary<exp>},
    {"Log", 6, logarithm},
    {"Sin", 7, unary<sin>},
    {"Cos", 7, unary<cos>},
    {"Expm1", 29, unary<expm1>},
    {"Log1p", 29, unary<log1p>},
    {"Tan", 7, unary<tan>},
    {"Asin", 7, unary<asin>},
    {"Acos", 7, unary<acos>},
    {"Atan", 7, unary<atan>},
    {"Sinh", 9, unary<sinh>},
    {"Cosh", 9, unary<cosh>},
    {"Asinh", 9, unary<asinh>},
    {"Acosh", 9, unary<acosh>},
    {"Atanh", 9, unary<atanh>},
    {"Tanh", 6, unary<tanh>},
    {"Erf", 9, error_function},
    {"Floor", 6, unary<floor>},
    {"Ceil", 6, unary<ceil>},
    {"Round", 11, unary<round>},
    {"Not", 1, unary<logical_not>},
    {"IsNaN", 9, unary<isnan>},
    {"IsInf", 10, is_infinite, {1, 1, "detect_negative detect_positive"}},

    {"Add", 7, combine<add>, kTwo},
    {"Sub", 7, combine<subtract>, kTwo},
    {"Mul", 7, combine<multiply>, kTwo},
    {"Div", 7, quotient, kTwo},
    {"Mod", 10, modulo, {2, 2, "fmod"}},
    {"Pow", 7, power, kTwo},
    {"Equal", 7, combine<equal>, kTwo},
    {"Less", 7, combine<less>, kTwo},
    {"LessOrEqual", 12, combine<less_equal>, kTwo},
    {"Greater", 7, combine<greater>, kTwo},
    {"GreaterOrEqual", 12, combine<greater_equal>, kTwo},
    {"And", 7, combine<logical_and>, kTwo},
    {"Or", 7, combine<logical_or>, kTwo},
    {"Xor", 7, combine<not_equal>, kTwo},
    {"BitwiseNot", 18, unary<bitwise_invert>},
    {"BitwiseAnd", 18, combine<bitwise_and>, kTwo},
    {"BitwiseOr", 18, combine<bitwise_or>, kTwo},
    {"BitwiseXor", 18, combine<bitwise_xor>, kTwo},
    {"BitShift", 11, shift, {2, 2, "direction"}},
    {"BitCast", 26, reinterpret, {1, 1, "to"}},

    {"Max", 6, combine<maximum>, kOneOrMore},
    {"Min", 6, combine<minimum>, kOneOrMore},
    {"Sum", 6, combine<add>, kOneOrMore},
    {"Mean", 6, average, kOneOrMore},
    {"Where", 9, choose, {3, 3}},
    {"Clip", 6, clip_by_attributes, {1, 1, "min max"}},
    {"Clip", 11, clip_by_inputs, {1, 3}},

    {"Cast", 6, cast, {1, 1, "to saturate round_mode"}},
    {"CastLike", 15, cast_like, {2, 2, "saturate round_mode"}},
});

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace adjoin::onnx
