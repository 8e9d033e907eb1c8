// Comparisons, logic on bools, and choosing between two values.

#include <limits>

#include "ops/complex.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using enum Accepts;

constexpr ir::OpDef kEqual = elementwise<Numbers>("equal", std::equal_to());
constexpr ir::OpDef kNotEqual = elementwise<Numbers>("not_equal", std::not_equal_to());
constexpr ir::OpDef kLess = elementwise<Numbers>("less", std::less());
constexpr ir::OpDef kLessEqual = elementwise<Numbers>("less_equal", std::less_equal());

constexpr ir::OpDef kLogicalNot = elementwise<Bools>("logical_not", std::logical_not<bool>());
constexpr ir::OpDef kLogicalAnd = elementwise<Bools>("logical_and", std::logical_and<bool>());
constexpr ir::OpDef kLogicalOr = elementwise<Bools>("logical_or", std::logical_or<bool>());

std::vector<TensorType> infer_select(const ir::OpDef& op, std::span<const TensorType> operands,
                                     const ir::Attributes& /*attributes*/) {
  require_operands(op, operands, 3);
  const TensorType condition = elementwise_type(op, operands.first(1), 1, Bools);
  require_same_dtype(op, operands[1], operands[2]);
  if (operands[1].shape != condition.shape || operands[2].shape != condition.shape) {
    fail<ShapeError>("select: expected operands of one shape, got {}, {} and {}",
                     to_string(condition), to_string(operands[1]), to_string(operands[2]));
  }
  return {operands[1]};
}

void evaluate_select(const ir::OpDef& /*op*/, std::span<const Array> operands,
                     const ir::Attributes& /*attributes*/, std::span<Array> results) {
  const std::span<const bool> condition = operands[0].span<bool>();
  dispatch_wrapping(results[0].dtype(), [&]<class Wide>(Wide) {
    std::vector<Wide> elements = widen<Wide>(operands[1]);
    const std::vector<Wide> otherwise = widen<Wide>(operands[2]);
    for (std::size_t i = 0; i < elements.size(); ++i) {
      if (!condition[i]) elements[i] = otherwise[i];
    }
    narrow(elements, results[0]);
  });
}

std::vector<Value> select_transpose(const ir::Call& call, std::span<const TensorType> /*types*/,
                                    std::span<const Value> cotangents) {
  const Value& condition = call.operands[0];
  return {{}, where(condition, cotangents[0], 0), where(condition, 0, cotangents[0])};
}

/// Bools compare as the numbers 0 and 1.
std::vector<Value> comparable(std::string_view operation, const Operand& a, const Operand& b) {
  const DType dtype = common_dtype(a, b);
  return align(operation, a, b, dtype == DType::Bool ? DType::U8 : dtype);
}

Value compare(const ir::OpDef& op, const Operand& a, const Operand& b) {
  return ir::apply(op, comparable(op.name, a, b));
}

Value compare_swapped(std::string_view operation, const ir::OpDef& op, const Operand& a,
                      const Operand& b) {
  const std::vector<Value> operands = comparable(operation, a, b);
  require_real(operation, operands[0]);
  return ir::apply(op, {operands[1], operands[0]});
}

Value connect(const ir::OpDef& op, const Operand& a, const Operand& b) {
  return ir::apply(op, align(op.name, a, b, DType::Bool));
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

constexpr ir::OpDef kSelect{.name = "select",
                            .family = ir::Family::Elementwise,
                            .infer = infer_select,
                            .evaluate = evaluate_select,
                            .jvp = linear_jvp,
                            .transpose = select_transpose};

OpList logic_primitives() {
  return {&kEqual,      &kNotEqual,   &kLess,      &kLessEqual,
          &kLogicalNot, &kLogicalAnd, &kLogicalOr, &kSelect};
}

}  // namespace adjoin::ops

namespace adjoin {

Value equal(const Operand& a, const Operand& b) { return ops::compare(ops::kEqual, a, b); }

Value not_equal(const Operand& a, const Operand& b) { return ops::compare(ops::kNotEqual, a, b); }

Value less(const Operand& a, const Operand& b) { return ops::compare(ops::kLess, a, b); }

Value less_equal(const Operand& a, const Operand& b) { return ops::compare(ops::kLessEqual, a, b); }

Value greater(const Operand& a, const Operand& b) {
  return ops::compare_swapped("greater", ops::kLess, a, b);
}

Value greater_equal(const Operand& a, const Operand& b) {
  return ops::compare_swapped("greater_equal", ops::kLessEqual, a, b);
}

Value isnan(const Value& x) { return not_equal(x, x); }

Value isinf(const Value& x) {
  if (is_complex(x.dtype())) return logical_or(isinf(real(x)), isinf(imag(x)));
  if (!is_float(x.dtype())) return full(x.graph(), x.shape(), false, DType::Bool);
  return equal(abs(x), ops::kInfinity);
}

Value isfinite(const Value& x) {
  if (is_complex(x.dtype())) return logical_and(isfinite(real(x)), isfinite(imag(x)));
  if (!is_float(x.dtype())) return full(x.graph(), x.shape(), true, DType::Bool);
  return abs(x) < ops::kInfinity;
}

Value logical_not(const Value& x) { return ir::apply(ops::kLogicalNot, {astype(x, DType::Bool)}); }

Value logical_and(const Operand& a, const Operand& b) {
  return ops::connect(ops::kLogicalAnd, a, b);
}

Value logical_or(const Operand& a, const Operand& b) { return ops::connect(ops::kLogicalOr, a, b); }

Value where(const Value& condition, const Operand& a, const Operand& b) {
  const DType dtype = ops::common_dtype(a, b);
  return ir::apply(ops::kSelect,
                   ops::broadcast_all("where", {astype(condition, DType::Bool),
                                                ops::to_value("where", a, dtype, condition),
                                                ops::to_value("where", b, dtype, condition)}))
      .with_weakness(ops::meet_weakly(a, b));
}

}  // namespace adjoin
