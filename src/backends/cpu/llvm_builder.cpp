#include "backends/cpu/llvm_builder.hpp"

#include <array>
#include <vector>

#include "base/fail.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Opcode;
using kernel::Type;

/// Which of LLVM's forms of an operation serves `dtype`. Bools count as unsigned.
template <class Form>
Form form_for(DType dtype, Form floating, Form with_sign, Form without_sign) {
  if (is_float(dtype)) return floating;
  return is_signed_integer(dtype) ? with_sign : without_sign;
}

LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes) {
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

}  // namespace

LlvmBuilder::LlvmBuilder(LLVMModuleRef module)
    : module_(module),
      context_(LLVMGetModuleContext(module)),
      builder_(LLVMCreateBuilderInContext(context_)) {}

LLVMTypeRef LlvmBuilder::type(Type type) const {
  switch (type.element) {
    case DType::Bool: return with_lanes(LLVMInt1TypeInContext(context_), type.lanes);
    case DType::F32: return with_lanes(LLVMFloatTypeInContext(context_), type.lanes);
    case DType::F64: return with_lanes(LLVMDoubleTypeInContext(context_), type.lanes);
    default:
      return with_lanes(LLVMIntTypeInContext(context_, 8 * size_bytes(type.element)), type.lanes);
  }
}

LLVMValueRef LlvmBuilder::integer(int64_t value, DType dtype) const {
  return constant({dtype}, value);
}

LLVMValueRef LlvmBuilder::constant(Type type, std::uint64_t bits) const {
  const int64_t width = type.element == DType::Bool ? 1 : 8 * size_bytes(type.element);
  LLVMValueRef pattern =
      LLVMConstInt(LLVMIntTypeInContext(context_, width), bits & (~0ULL >> (64 - width)), 0);
  return splat(LLVMConstBitCast(pattern, this->type({type.element})), type.lanes);
}

LLVMValueRef LlvmBuilder::integers(Type type, const std::function<int(int)>& value) const {
  std::vector<LLVMValueRef> lanes(type.lanes);
  for (int lane = 0; lane < type.lanes; ++lane) lanes[lane] = integer(value(lane), type.element);
  return type.lanes == 1 ? lanes.front() : LLVMConstVector(lanes.data(), type.lanes);
}

LLVMValueRef LlvmBuilder::splat(LLVMValueRef scalar, int lanes) const {
  if (lanes == 1) return scalar;
  LLVMValueRef blank = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalar), lanes));
  LLVMValueRef first = LLVMBuildInsertElement(*this, blank, scalar, integer(0), "");
  return LLVMBuildShuffleVector(*this, first, blank, LLVMConstNull(type({DType::I32, lanes})), "");
}

LLVMValueRef LlvmBuilder::extract(LLVMValueRef value, LLVMValueRef lane) const {
  if (LLVMGetTypeKind(LLVMTypeOf(value)) != LLVMVectorTypeKind) return value;
  return LLVMBuildExtractElement(*this, value, lane, "");
}

LLVMValueRef LlvmBuilder::shuffle(LLVMValueRef vector, int lanes,
                                  const std::function<int(int)>& source) const {
  if (lanes == 1) return extract(vector, source(0));
  return LLVMBuildShuffleVector(*this, vector, LLVMGetPoison(LLVMTypeOf(vector)),
                                integers({DType::I32, lanes}, source), "");
}

LLVMValueRef LlvmBuilder::intrinsic(std::string_view name,
                                    std::initializer_list<LLVMValueRef> arguments) const {
  std::vector<LLVMValueRef> values(arguments);
  LLVMTypeRef overload = LLVMTypeOf(values.front());
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  ensure(id != 0, "LLVM has the intrinsic");
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(module_, id, &overload, 1);
  return LLVMBuildCall2(*this, LLVMGlobalGetValueType(callee), callee, values.data(), values.size(),
                        "");
}

LLVMValueRef LlvmBuilder::arithmetic(Opcode opcode, Type result, DType from, LLVMValueRef a,
                                     LLVMValueRef b, LLVMValueRef c) const {
  const auto binary = [&](LLVMOpcode floating, LLVMOpcode with_sign, LLVMOpcode without_sign) {
    return LLVMBuildBinOp(*this, form_for(from, floating, with_sign, without_sign), a, b, "");
  };
  const auto compare = [&](LLVMRealPredicate floating, LLVMIntPredicate with_sign,
                           LLVMIntPredicate without_sign) {
    if (is_float(from)) return LLVMBuildFCmp(*this, floating, a, b, "");
    return LLVMBuildICmp(*this, is_signed_integer(from) ? with_sign : without_sign, a, b, "");
  };
  switch (opcode) {
    case Opcode::Negate:
      return is_float(from) ? LLVMBuildFNeg(*this, a, "") : LLVMBuildNeg(*this, a, "");
    case Opcode::Abs: return intrinsic("llvm.fabs", {a});
    case Opcode::Sqrt: return intrinsic("llvm.sqrt", {a});
    case Opcode::Floor: return intrinsic("llvm.floor", {a});
    case Opcode::Round: return intrinsic("llvm.rint", {a});
    case Opcode::Fma: return intrinsic("llvm.fma", {a, b, c});
    case Opcode::PairFma: return pair_fma(a, b, c, result.lanes);
    case Opcode::Add: return binary(LLVMFAdd, LLVMAdd, LLVMAdd);
    case Opcode::Subtract: return binary(LLVMFSub, LLVMSub, LLVMSub);
    case Opcode::Multiply: return binary(LLVMFMul, LLVMMul, LLVMMul);
    case Opcode::Divide: return binary(LLVMFDiv, LLVMSDiv, LLVMUDiv);
    case Opcode::Remainder: return binary(LLVMFRem, LLVMSRem, LLVMURem);
    // In exactly this form each is one instruction on x86, which treats NaN the same way.
    case Opcode::Min: return LLVMBuildSelect(*this, less(from, a, b), a, b, "");
    case Opcode::Max:
      return LLVMBuildSelect(*this, compare(LLVMRealOGT, LLVMIntSGT, LLVMIntUGT), a, b, "");
    case Opcode::And: return LLVMBuildAnd(*this, a, b, "");
    case Opcode::Or: return LLVMBuildOr(*this, a, b, "");
    case Opcode::Xor: return LLVMBuildXor(*this, a, b, "");
    case Opcode::ShiftLeft: return LLVMBuildShl(*this, a, b, "");
    case Opcode::ShiftRight:
      return LLVMBuildBinOp(*this, is_signed_integer(from) ? LLVMAShr : LLVMLShr, a, b, "");
    case Opcode::Equal: return compare(LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ);
    case Opcode::NotEqual: return compare(LLVMRealUNE, LLVMIntNE, LLVMIntNE);
    case Opcode::Less: return less(from, a, b);
    case Opcode::LessEqual: return compare(LLVMRealOLE, LLVMIntSLE, LLVMIntULE);
    case Opcode::Select: return LLVMBuildSelect(*this, a, b, c, "");
    case Opcode::Convert: return convert(a, from, result);
    case Opcode::Bitcast: return LLVMBuildBitCast(*this, a, type(result), "");
    default: fail<InternalError>("the CPU has no kernel opcode {}", static_cast<int>(opcode));
  }
}

/// The intrinsic is for one register, and LLVM does not split it as it does ordinary vectors.
LLVMValueRef LlvmBuilder::pair_fma(LLVMValueRef pair, LLVMValueRef pairs, LLVMValueRef sums,
                                   int lanes) const {
  constexpr int kLanes = 16;
  constexpr std::string_view kName = "llvm.x86.avx512bf16.dpbf16ps.512";
  ensure(lanes == kLanes || lanes == 2 * kLanes, "pairs are multiplied in one or two registers");
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(
      module_, LLVMLookupIntrinsicID(kName.data(), kName.size()), nullptr, 0);
  const auto as_operand = [&](LLVMValueRef value) {
    return LLVMBuildBitCast(*this, value, LLVMTypeOf(LLVMGetParam(callee, 1)), "");
  };
  LLVMValueRef repeated = splat(LLVMBuildBitCast(*this, pair, type({DType::U32}), ""), kLanes);
  LLVMValueRef words = LLVMBuildBitCast(*this, pairs, type({DType::U32, lanes}), "");
  const auto multiply_from = [&](int first) {
    const auto source = [&](int lane) { return first + lane; };
    std::array arguments = {shuffle(sums, kLanes, source),
                            as_operand(shuffle(words, kLanes, source)), as_operand(repeated)};
    return LLVMBuildCall2(*this, LLVMGlobalGetValueType(callee), callee, arguments.data(),
                          arguments.size(), "");
  };
  LLVMValueRef low = multiply_from(0);
  if (lanes == kLanes) return low;
  return LLVMBuildShuffleVector(*this, low, multiply_from(kLanes),
                                integers({DType::I32, lanes}, [](int lane) { return lane; }), "");
}

LLVMValueRef LlvmBuilder::less(DType dtype, LLVMValueRef a, LLVMValueRef b) const {
  if (is_float(dtype)) return LLVMBuildFCmp(*this, LLVMRealOLT, a, b, "");
  return LLVMBuildICmp(*this, is_signed_integer(dtype) ? LLVMIntSLT : LLVMIntULT, a, b, "");
}

LLVMValueRef LlvmBuilder::convert(LLVMValueRef value, DType from, Type to) const {
  if (from == to.element) return value;
  ensure(from != DType::BF16 && to.element != DType::BF16 && to.element != DType::Bool,
         "a kernel converts neither bf16 nor to bool");
  LLVMTypeRef result = type(to);
  if (from == DType::F16 || to.element == DType::F16) {
    LLVMTypeRef half = with_lanes(LLVMHalfTypeInContext(context_), to.lanes);
    if (from == DType::F16) {
      return LLVMBuildFPExt(*this, LLVMBuildBitCast(*this, value, half, ""), result, "");
    }
    return LLVMBuildBitCast(*this, LLVMBuildFPTrunc(*this, value, half, ""), result, "");
  }
  if (is_float(from) && is_float(to.element)) return LLVMBuildFPCast(*this, value, result, "");
  if (is_float(from)) {
    // Out of range LLVM gives poison, which would spread. Frozen, it is merely some number.
    const LLVMOpcode cast = is_signed_integer(to.element) ? LLVMFPToSI : LLVMFPToUI;
    return LLVMBuildFreeze(*this, LLVMBuildCast(*this, cast, value, result, ""), "");
  }
  if (is_float(to.element)) {
    return LLVMBuildCast(*this, is_signed_integer(from) ? LLVMSIToFP : LLVMUIToFP, value, result,
                         "");
  }
  return LLVMBuildIntCast2(*this, value, result, is_signed_integer(from) ? 1 : 0, "");
}

}  // namespace adjoin::cpu
