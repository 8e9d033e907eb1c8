// Operations on the bits of integers, and what they tell of floats.

#include <algorithm>

#include "adjoin/elementwise.hpp"
#include "ops/elementwise.hpp"
#include "ops/evaluator.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"

namespace adjoin::ops {
namespace {

using enum Accepts;
using std::uint64_t;

constexpr uint64_t kWideBits = 64;

template <class T>
T shifted_left(T x, T count) {
  const auto distance = static_cast<uint64_t>(count);
  return distance < kWideBits ? static_cast<T>(static_cast<uint64_t>(x) << distance) : 0;
}

template <class T>
T shifted_right(T x, T count) {
  const auto distance = static_cast<uint64_t>(count);
  return distance < kWideBits ? x >> distance : x >> (kWideBits - 1) >> 1;
}

constexpr ir::OpDef kAnd = elementwise<Integers>("bitwise_and", std::bit_and());
constexpr ir::OpDef kOr = elementwise<Integers>("bitwise_or", std::bit_or());
constexpr ir::OpDef kXor = elementwise<Integers>("bitwise_xor", std::bit_xor());
constexpr ir::OpDef kLeftShift = elementwise<Integers>(
    "bitwise_left_shift", [](auto x, auto count) { return shifted_left(x, count); });
constexpr ir::OpDef kRightShift = elementwise<Integers>(
    "bitwise_right_shift", [](auto x, auto count) { return shifted_right(x, count); });

std::vector<TensorType> infer_bitcast(const ir::OpDef& op, std::span<const TensorType> operands,
                                      const ir::Attributes& attributes) {
  const TensorType type = elementwise_type(op, operands, 1, Numbers);
  const DType dtype = attributes.dtype("dtype");
  if (dtype == DType::Bool || is_complex(dtype) || size_bytes(dtype) != size_bytes(type.dtype)) {
    fail<DTypeError>("bitcast: expected a dtype of real numbers as wide as those of {}, got {}",
                     to_string(type), to_string(dtype));
  }
  return {{type.shape, dtype}};
}

constexpr ir::OpDef kBitcast{.name = "bitcast",
                             .family = ir::Family::Elementwise,
                             .infer = infer_bitcast,
                             .evaluate = copy_bytes,
                             .jvp = zero_jvp};

Value apply_shift(const ir::OpDef& op, const Operand& x, const Operand& count) {
  return ir::apply(op, align(op.name, x, count, common_dtype(x, count)));
}

}  // namespace

OpList bit_primitives() { return {&kAnd, &kOr, &kXor, &kLeftShift, &kRightShift, &kBitcast}; }

}  // namespace adjoin::ops

namespace adjoin {

Value bitwise_invert(const Value& x) {
  if (x.dtype() == DType::Bool) return logical_not(x);
  if (!is_integer(x.dtype())) {
    ops::reject<DTypeError>(x, "bitwise_invert: expected integers, got {}", to_string(x.type()));
  }
  if (is_signed_integer(x.dtype())) return x ^ -1;
  return x ^ (~std::uint64_t{0} >> (ops::kWideBits - (8 * size_bytes(x.dtype()))));
}

Value bitwise_and(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kAnd, logical_and, a, b);
}

Value bitwise_or(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kOr, logical_or, a, b);
}

Value bitwise_xor(const Operand& a, const Operand& b) {
  return ops::apply_or_logical(ops::kXor, not_equal, a, b);
}

Value bitwise_left_shift(const Operand& x, const Operand& count) {
  return ops::apply_shift(ops::kLeftShift, x, count);
}

Value bitwise_right_shift(const Operand& x, const Operand& count) {
  return ops::apply_shift(ops::kRightShift, x, count);
}

Value bitcast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : ir::apply(ops::kBitcast, {x}, {{"dtype", dtype}});
}

}  // namespace adjoin
