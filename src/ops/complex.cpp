// The primitives that make and take apart complex values, and the step from complex to real.
#include "ops/complex.hpp"

#include <algorithm>
#include <array>

#include "adjoin/elementwise.hpp"
#include "base/dtype_info.hpp"
#include "ops/blocks.hpp"
#include "ops/elementwise.hpp"
#include "ops/evaluator.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/sequences.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

// The primitives. Transposes do not conjugate, as in JAX: a cotangent c pairs with a tangent t as
// Re(c t).

DType complex_dtype(const ir::OpDef& op, const TensorType& part) {
  if (part.dtype != DType::F32 && part.dtype != DType::F64) {
    fail<DTypeError>("{}: expected f32 or f64, got {}", op.name, to_string(part));
  }
  return promote(part.dtype, DType::C64);
}

std::vector<TensorType> infer_complex(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& /*attributes*/) {
  const TensorType part = elementwise_type(op, operands, 2, Accepts::Floats);
  return {{part.shape, complex_dtype(op, part)}};
}

std::vector<TensorType> infer_part(const ir::OpDef& /*op*/, Types operands,
                                   const ir::Attributes& /*attributes*/) {
  ensure(operands.size() == 1 && is_complex(operands[0].dtype), "a part is of a complex value");
  return {{operands[0].shape, part_dtype(operands[0].dtype)}};
}

std::vector<Value> complex_transpose(const ir::Call& /*call*/, Types /*types*/, Values cotangents) {
  return {real(cotangents[0]), -imag(cotangents[0])};
}

std::vector<Value> real_transpose(const ir::Call& /*call*/, Types /*types*/, Values cotangents) {
  return {make_complex(cotangents[0], 0)};
}

std::vector<Value> imag_transpose(const ir::Call& /*call*/, Types /*types*/, Values cotangents) {
  return {make_complex(0, -cotangents[0])};
}

constexpr ir::OpDef kComplex{.name = "make_complex",
                             .family = ir::Family::Elementwise,
                             .infer = infer_complex,
                             .jvp = linear_jvp,
                             .transpose = complex_transpose};

constexpr ir::OpDef kReal{.name = "real",
                          .family = ir::Family::Elementwise,
                          .infer = infer_part,
                          .jvp = linear_jvp,
                          .transpose = real_transpose};

constexpr ir::OpDef kImag{.name = "imag",
                          .family = ir::Family::Elementwise,
                          .infer = infer_part,
                          .jvp = linear_jvp,
                          .transpose = imag_transpose};

// Pairs

std::vector<TensorType> infer_as_pairs(const ir::OpDef& /*op*/, Types operands,
                                       const ir::Attributes& /*attributes*/) {
  return {stored_type(operands[0])};
}

std::vector<TensorType> infer_from_pairs(const ir::OpDef& op, Types operands,
                                         const ir::Attributes& /*attributes*/) {
  const Shape& shape = operands[0].shape;
  ensure(!shape.empty() && shape.back() == 2, "pairs lie along the last axis");
  return {{{shape.begin(), shape.end() - 1}, complex_dtype(op, operands[0])}};
}

/// Whether `z` is `from_parts` of something.
bool has_separate_parts(const Value& z) {
  if (!ir::is(z, kFromPairs)) return false;
  const Value pairs = ir::operand_of(z, 0);
  return ir::is(pairs, kConcat) && ir::node_of(pairs).operands.size() == 2 &&
         ir::operand_of(pairs, 0).extent(-1) == 1;
}

/// Whether no step will replace `z`, so that its parts have to be read from its pairs.
bool is_settled(const Value& z) {
  const ir::Node& node = ir::node_of(z);
  return node.op == &kFromPairs || ir::is_leaf(node) || node.op->is_external;
}

/// Part 0 or 1 of a settled value.
Value part_of(const Value& z, int64_t part) {
  const Value pairs = as_pairs(z);
  const Value column = has_separate_parts(z) ? ir::operand_of(pairs, part)
                                             : slice_along(pairs, z.rank(), {part, part + 1});
  const bool is_expanded =
      ir::is(column, kReshape) && ir::operand_of(column, 0).shape() == z.shape();
  return is_expanded ? ir::operand_of(column, 0) : reshape(column, z.shape());
}

// From complex to real

/// The parts of a single number are constants of their own, which rules can recognise.
Value constant_in_parts(Graph target, const Array& array) {
  const std::span bytes(static_cast<const std::byte*>(array.data()), array.size_bytes());
  if (array.size() != 1) {
    return from_pairs(target.constant(Array::copy(stored_type(array.type()), bytes)));
  }
  const TensorType part{array.shape(), part_dtype(array.dtype())};
  return from_parts({target.constant(Array::copy(part, bytes.first(bytes.size() / 2))),
                     target.constant(Array::copy(part, bytes.last(bytes.size() / 2)))});
}

/// Whether the operation acts on real and imaginary parts alike, without mixing them.
bool is_partwise(const ir::OpDef& op) {
  const auto others = std::to_array({&kNegative, &kAdd, &kSubtract, &kSelect, &kScatterAdd,
                                     &kScatterSet, &kReduceSum, &kCumulativeSum, &kBarrier});
  return op.family == ir::Family::View || op.family == ir::Family::Assembly ||
         std::ranges::count(others, &op) > 0;
}

std::vector<Value> on_each_part(const ir::Call& call) {
  std::vector<Value> reals;
  std::vector<Value> imaginaries;
  for (const Value& operand : call.operands) {
    const Parts parts = is_complex(operand.dtype()) ? parts_of(operand) : Parts{operand, operand};
    reals.push_back(parts.real);
    imaginaries.push_back(parts.imag);
  }
  reals = ir::apply_all(call.op, reals, call.attributes);
  imaginaries = ir::apply_all(call.op, imaginaries, call.attributes);
  for (std::size_t i = 0; i < reals.size(); ++i) {
    const bool is_kept_real = &call.op == &kBarrier && !is_complex(call.operands[i].dtype());
    if (!is_kept_real) reals[i] = from_parts({reals[i], imaginaries[i]});
  }
  return reals;
}

bool is_product(const ir::OpDef& op) {
  return &op == &kMultiply || &op == &kMultiplyOrZero || &op == &kDot;
}

bool is_comparison(const ir::OpDef& op) { return op.name == "equal" || op.name == "not_equal"; }

Value mixing_parts(const ir::Call& call) {
  const ir::OpDef& op = call.op;
  const Parts z = parts_of(call.operands.front());
  const Parts w = parts_of(call.operands.back());
  if (is_product(op)) return from_parts(complex_product(op, z, w));
  if (!is_comparison(op)) return from_parts(complex_formula(op.name)(z, w));
  const Value is_equal = equal(z.real, w.real) & equal(z.imag, w.imag);
  return op.name == "equal" ? is_equal : logical_not(is_equal);
}

}  // namespace

constexpr ir::OpDef kAsPairs{.name = "as_pairs", .infer = infer_as_pairs, .evaluate = copy_bytes};

constexpr ir::OpDef kFromPairs{
    .name = "from_pairs", .infer = infer_from_pairs, .evaluate = copy_bytes};

OpList complex_primitives() { return {&kComplex, &kReal, &kImag}; }

bool is_alias(const ir::OpDef& op) {
  return &op == &kBarrier || &op == &kAsPairs || &op == &kFromPairs || &op == &kAsBytes;
}

TensorType stored_type(TensorType type) {
  if (is_quantized(type.dtype)) return type_as_bytes(std::move(type));
  if (is_complex(type.dtype)) type.shape.push_back(2);
  return {std::move(type.shape), part_dtype(type.dtype)};
}

Value as_pairs(const Value& z) {
  return ir::is(z, kFromPairs) ? ir::operand_of(z, 0) : ir::apply(kAsPairs, {z});
}

Value from_pairs(const Value& pairs) { return ir::apply(kFromPairs, {pairs}); }

Parts parts_of(const Value& z) {
  return is_settled(z) ? Parts{part_of(z, 0), part_of(z, 1)} : Parts{real(z), imag(z)};
}

Value from_parts(const Parts& parts) { return from_pairs(stack({parts.real, parts.imag}, -1)); }

bool takes_complex(const ir::OpDef& op) {
  return is_partwise(op) || is_product(op) || is_comparison(op) ||
         complex_formula(op.name) != nullptr;
}

void require_real(std::string_view operation, const Value& x) {
  if (!is_complex(x.dtype())) return;
  reject<DTypeError>(x, "{}: expected real numbers, got {}", operation, to_string(x.type()));
}

ir::Replacement in_parts(const Graph& target, const ir::Call& call) {
  const ir::OpDef& op = call.op;
  if (&op == &ir::kConstant) {
    const Array& array = call.attributes.array("value");
    if (!is_complex(array.dtype())) return std::nullopt;
    return {{constant_in_parts(target, array)}};
  }
  if (&op == &kComplex) return {{from_parts({call.operands[0], call.operands[1]})}};
  const auto holds_complex = [](const Value& operand) { return is_complex(operand.dtype()); };
  if (op.has_effect || op.is_external || std::ranges::none_of(call.operands, holds_complex)) {
    return std::nullopt;
  }

  // No precision narrows a complex value's parts.
  const ir::TagScope pinned(target, ir::nested_tags(target, {.is_pinned = true}));
  const Value& z = call.operands.front();
  if (&op == &kAsPairs) {
    if (!ir::is(z, kFromPairs)) return std::nullopt;
    return {{as_pairs(z)}};
  }
  if (&op == &kReal || &op == &kImag) {
    if (!is_settled(z)) return std::nullopt;
    return {{part_of(z, &op == &kReal ? 0 : 1)}};
  }
  if (&op == &kReshape && is_settled(z) && !has_separate_parts(z)) {
    const TensorType reshaped{call.attributes.integers("shape"), z.dtype()};
    return {{from_pairs(reshape(as_pairs(z), stored_type(reshaped).shape))}};
  }
  if (is_partwise(op)) return on_each_part(call);
  if (takes_complex(op)) return {{mixing_parts(call)}};
  return std::nullopt;
}

}  // namespace adjoin::ops

namespace adjoin {

Value make_complex(const Operand& real_part, const Operand& imaginary_part) {
  const DType dtype =
      promote(ops::real_dtype(ops::common_dtype(real_part, imaginary_part)), DType::F32);
  return ir::apply(ops::kComplex, ops::align("make_complex", real_part, imaginary_part, dtype))
      .with_weakness(ops::meet_weakly(real_part, imaginary_part));
}

Value real(const Value& z) {
  if (!is_complex(z.dtype())) return z;
  return (ir::is(z, ops::kComplex) ? ir::operand_of(z, 0) : ir::apply(ops::kReal, {z}))
      .with_weakness(z.is_weak());
}

Value imag(const Value& z) {
  if (!is_complex(z.dtype())) return zeros_like(z).with_weakness(z.is_weak());
  return (ir::is(z, ops::kComplex) ? ir::operand_of(z, 1) : ir::apply(ops::kImag, {z}))
      .with_weakness(z.is_weak());
}

Value conj(const Value& z) { return is_complex(z.dtype()) ? make_complex(real(z), -imag(z)) : z; }

Value angle(const Value& z) { return atan2(imag(z), real(z)); }

}  // namespace adjoin
