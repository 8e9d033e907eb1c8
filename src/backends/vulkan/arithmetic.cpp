#include "backends/vulkan/arithmetic.hpp"

#include <spirv/unified1/GLSL.std.450.h>

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace adjoin::vulkan {
namespace {

using kernel::Opcode;

/// The instruction for an opcode, by the kind of its operands.
struct Spelling {
  Opcode opcode;
  spv::Op real;
  spv::Op with_sign;
  spv::Op without_sign;
  spv::Op logical = spv::OpNop;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {Opcode::Negate, spv::OpFNegate, spv::OpSNegate, spv::OpSNegate},
    {Opcode::Add, spv::OpFAdd, spv::OpIAdd, spv::OpIAdd},
    {Opcode::Subtract, spv::OpFSub, spv::OpISub, spv::OpISub},
    {Opcode::Multiply, spv::OpFMul, spv::OpIMul, spv::OpIMul},
    {Opcode::Divide, spv::OpFDiv, spv::OpSDiv, spv::OpUDiv},
    {Opcode::And, spv::OpNop, spv::OpBitwiseAnd, spv::OpBitwiseAnd, spv::OpLogicalAnd},
    {Opcode::Or, spv::OpNop, spv::OpBitwiseOr, spv::OpBitwiseOr, spv::OpLogicalOr},
    {Opcode::Xor, spv::OpNop, spv::OpBitwiseXor, spv::OpBitwiseXor, spv::OpLogicalNotEqual},
    {Opcode::ShiftLeft, spv::OpNop, spv::OpShiftLeftLogical, spv::OpShiftLeftLogical},
    {Opcode::ShiftRight, spv::OpNop, spv::OpShiftRightArithmetic, spv::OpShiftRightLogical},
    {Opcode::Equal, spv::OpFOrdEqual, spv::OpIEqual, spv::OpIEqual, spv::OpLogicalEqual},
    {Opcode::NotEqual, spv::OpFUnordNotEqual, spv::OpINotEqual, spv::OpINotEqual,
     spv::OpLogicalNotEqual},
    {Opcode::Less, spv::OpFOrdLessThan, spv::OpSLessThan, spv::OpULessThan},
    {Opcode::LessEqual, spv::OpFOrdLessThanEqual, spv::OpSLessThanEqual, spv::OpULessThanEqual},
});

bool is_comparison(Opcode opcode) { return opcode >= Opcode::Equal && opcode <= Opcode::LessEqual; }
bool is_real(DType dtype) { return dtype == DType::F32 || dtype == DType::F64; }
bool is_wide(DType dtype) { return size_bytes(dtype) == 8; }

}  // namespace

Id Arithmetic::apply(Opcode opcode, DType dtype, const Words& x) {
  switch (opcode) {
    case Opcode::Abs: return module_.standard(GLSLstd450FAbs, module_.type(dtype), x);
    case Opcode::Sqrt: return rounded(GLSLstd450Sqrt, dtype, x);
    case Opcode::Floor: return rounded(GLSLstd450Floor, dtype, x);
    case Opcode::Round: return rounded(GLSLstd450RoundEven, dtype, x);
    case Opcode::Fma: return rounded(GLSLstd450Fma, dtype, x);
    case Opcode::Min:
      return module_.value(spv::OpSelect, dtype, {spelled(Opcode::Less, dtype, x), x[0], x[1]});
    case Opcode::Max:
      return module_.value(spv::OpSelect, dtype,
                           {spelled(Opcode::Less, dtype, {x[1], x[0]}), x[0], x[1]});
    case Opcode::Remainder: {
      ensure(!is_real(dtype), "remainders of floats are spelled out before printing");
      if (!is_signed_integer(dtype)) return module_.value(spv::OpUMod, dtype, x);
      // Vulkan leaves OpSRem undefined for negative operands.
      const Id whole = spelled(Opcode::Multiply, dtype, {spelled(Opcode::Divide, dtype, x), x[1]});
      return spelled(Opcode::Subtract, dtype, {x[0], whole});
    }
    default: return spelled(opcode, dtype, x);
  }
}

Id Arithmetic::convert(Id x, DType from, DType to) {
  if (from == DType::F16 || to == DType::F16) return convert_half(x, to);
  if (from == DType::Bool) {
    if (!is_real(to)) return module_.from_bool(x, to);
    x = module_.from_bool(x);
  }
  const bool is_signed = is_signed_integer(is_real(from) ? to : from);
  if (is_real(from) && is_real(to)) return unfused(module_.value(spv::OpFConvert, to, {x}));
  if (is_real(to))
    return module_.value(is_signed ? spv::OpConvertSToF : spv::OpConvertUToF, to, {x});
  if (is_real(from)) {
    x = module_.value(is_signed ? spv::OpConvertFToS : spv::OpConvertFToU, to, {x});
  } else if (is_wide(from) != is_wide(to)) {
    x = module_.value(is_signed ? spv::OpSConvert : spv::OpUConvert, to, {x});
  }
  return wrapped(x, to);
}

Id Arithmetic::bitcast(Id x, DType from, DType to) {
  if (from == DType::Bool) return module_.from_bool(x);
  if (to == DType::Bool) return module_.to_bool(x);
  if (is_real(from) != is_real(to)) return module_.value(spv::OpBitcast, to, {x});
  return is_signed_integer(from) == is_signed_integer(to) ? x : wrapped(x, to);
}

Id Arithmetic::exchange(Id x, DType dtype, int64_t mask) {
  module_.require(spv::CapabilityGroupNonUniformShuffle);
  const auto shuffle = [&](Id type, Id value) {
    return module_.value(spv::OpGroupNonUniformShuffleXor, type,
                         {module_.word(spv::ScopeSubgroup), value, module_.word(mask)});
  };
  if (!is_wide(dtype)) return shuffle(module_.type(dtype), x);
  // Shuffles of 64 bits are optional.
  const Id pair = module_.vector(module_.type(DType::U32), 2);
  return module_.value(spv::OpBitcast, dtype,
                       {shuffle(pair, module_.value(spv::OpBitcast, pair, {x}))});
}

Id Arithmetic::unfused(Id value) {
  module_.decorate(value, spv::DecorationNoContraction);
  return value;
}

Id Arithmetic::rounded(Word function, DType dtype, const Words& x) {
  return unfused(module_.standard(function, module_.type(dtype), x));
}

Id Arithmetic::wrapped(Id x, DType dtype) {
  return size_bytes(dtype) < 4 ? module_.field(x, dtype, module_.word(0)) : x;
}

Id Arithmetic::spelled(Opcode opcode, DType dtype, Words x) {
  const auto* const spelling = std::ranges::find(kSpellings, opcode, &Spelling::opcode);
  ensure(spelling != kSpellings.end(), "a kernel has only opcodes that Vulkan can print");
  const DType result = is_comparison(opcode) ? DType::Bool : dtype;
  if (is_real(dtype)) return unfused(module_.value(spelling->real, result, x));
  if (dtype != DType::Bool) {
    const Id value = module_.value(
        is_signed_integer(dtype) ? spelling->with_sign : spelling->without_sign, result, x);
    return result == DType::Bool ? value : wrapped(value, dtype);
  }
  if (spelling->logical != spv::OpNop) return module_.value(spelling->logical, result, x);
  for (Id& operand : x) operand = module_.from_bool(operand);
  if (is_comparison(opcode)) return module_.value(spelling->without_sign, result, x);
  return module_.to_bool(module_.value(spelling->without_sign, DType::U32, x));
}

Id Arithmetic::convert_half(Id x, DType to) {
  const Id pair = module_.vector(module_.type(DType::F32), 2);
  if (to == DType::F16) {
    const Id both =
        module_.value(spv::OpCompositeConstruct, pair, {x, module_.constant(DType::F32, 0)});
    return rounded(GLSLstd450PackHalf2x16, DType::U32, {both});
  }
  return module_.value(spv::OpCompositeExtract, DType::F32,
                       {unfused(module_.standard(GLSLstd450UnpackHalf2x16, pair, {x})), 0});
}

}  // namespace adjoin::vulkan
