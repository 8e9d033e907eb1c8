#include "backends/cpu/byte_products.hpp"

#include <fmt/core.h>

#include <bit>
#include <string>
#include <vector>

#include "base/fail.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Type;

int bytes_of(Type type) { return type.lanes * static_cast<int>(size_bytes(type.element)); }

/// Whether `type` is a power of two of whole registers.
bool fills_registers(Type type, const Target& target) {
  return bytes_of(type) >= target.vector_bytes &&
         std::has_single_bit(static_cast<unsigned>(type.lanes));
}

/// Whether registers have x86's integer instructions over their whole width.
bool has_x86_integers(const Target& target) {
  return target.has(target.vector_bytes == 16 ? "ssse3" : "avx2");
}

/// The one of three intrinsics that is for the target's registers.
std::string by_width(const Target& target, const char* narrow, const char* middle,
                     const char* wide) {
  if (target.vector_bytes == 16) return narrow;
  return target.vector_bytes == 32 ? middle : wide;
}

/// Calls an intrinsic for each register of `arguments`, which all have the size of `result`.
/// `overloads` has the elements of the registers that the intrinsic is overloaded on.
LLVMValueRef by_register(const LlvmBuilder& builder, const Target& target, const std::string& name,
                         Type result, const std::vector<LLVMValueRef>& arguments,
                         std::initializer_list<DType> overloads = {}) {
  const int lanes = target.lanes(DType::U32);
  const int all_lanes = bytes_of(result) / 4;
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  ensure(id != 0, "LLVM has the intrinsic");
  std::vector<LLVMTypeRef> types;
  for (const DType dtype : overloads) types.push_back(builder.type({dtype, target.lanes(dtype)}));
  LLVMValueRef callee =
      LLVMGetIntrinsicDeclaration(builder.module(), id, types.data(), types.size());
  const auto as_words = [&](LLVMValueRef value, int count) {
    return LLVMBuildBitCast(builder, value, builder.type({DType::U32, count}), "");
  };

  std::vector<LLVMValueRef> pieces;
  for (int first = 0; first < all_lanes; first += lanes) {
    std::vector<LLVMValueRef> own;
    for (LLVMValueRef argument : arguments) {
      LLVMValueRef piece = builder.shuffle(as_words(argument, all_lanes), lanes,
                                           [&](int lane) { return first + lane; });
      own.push_back(
          LLVMBuildBitCast(builder, piece, LLVMTypeOf(LLVMGetParam(callee, own.size())), ""));
    }
    pieces.push_back(as_words(
        LLVMBuildCall2(builder, LLVMGlobalGetValueType(callee), callee, own.data(), own.size(), ""),
        lanes));
  }
  for (int joined = 2 * lanes; joined <= all_lanes; joined *= 2) {
    LLVMValueRef both = builder.integers({DType::I32, joined}, [](int lane) { return lane; });
    for (std::size_t i = 0; i < pieces.size() / 2; ++i) {
      pieces[i] = LLVMBuildShuffleVector(builder, pieces[2 * i], pieces[(2 * i) + 1], both, "");
    }
    pieces.resize(pieces.size() / 2);
  }
  return LLVMBuildBitCast(builder, pieces.front(), builder.type(result), "");
}

/// `sums` plus each `count` neighbours of `terms`.
LLVMValueRef plus_neighbours(const LlvmBuilder& builder, Type result, LLVMValueRef terms, int count,
                             LLVMValueRef sums) {
  for (int place = 0; place < count; ++place) {
    LLVMValueRef term =
        builder.shuffle(terms, result.lanes, [&](int lane) { return (count * lane) + place; });
    sums = LLVMBuildAdd(builder, sums, term, "");
  }
  return sums;
}

/// x86 multiplies unsigned bytes by signed ones, so the sign of `a` moves to `b`.
void move_signs(const LlvmBuilder& builder, const Target& target, Type bytes, LLVMValueRef& a,
                LLVMValueRef& b) {
  if (target.vector_bytes <= 32) {
    const char* name =
        target.vector_bytes == 32 ? "llvm.x86.avx2.psign.b" : "llvm.x86.ssse3.psign.b.128";
    b = by_register(builder, target, name, bytes, {b, a});
  } else {
    LLVMValueRef is_negative = builder.less(DType::I8, a, builder.constant(bytes, 0));
    b = LLVMBuildSelect(builder, is_negative, LLVMBuildNeg(builder, b, ""), b, "");
  }
  a = builder.intrinsic("llvm.abs", {a, builder.integer(0, DType::Bool)});
}

/// The sums of neighbouring products of bytes. NEON multiplies half a register at a time.
LLVMValueRef neon_pairs(const LlvmBuilder& builder, const Target& target, Type result,
                        LLVMValueRef a, LLVMValueRef b) {
  const int half = target.vector_bytes / 2;
  const auto products_from = [&](int first) {
    const auto source = [&](int lane) { return first + lane + (lane / half * half); };
    const auto widened = [&](LLVMValueRef bytes) {
      return builder.convert(builder.shuffle(bytes, result.lanes, source), DType::I8, result);
    };
    LLVMValueRef left = widened(a);
    return LLVMBuildMul(builder, left, widened(b), "");
  };
  return by_register(builder, target, "llvm.aarch64.neon.addp", result,
                     {products_from(0), products_from(half)}, {DType::I16});
}

}  // namespace

LLVMValueRef byte_dot(const LlvmBuilder& builder, const Target& target, Type result, bool is_signed,
                      LLVMValueRef a, LLVMValueRef b, LLVMValueRef sums) {
  const Type bytes{DType::I8, bytes_of(result)};
  a = LLVMBuildBitCast(builder, a, builder.type(bytes), "");
  b = LLVMBuildBitCast(builder, b, builder.type(bytes), "");
  const bool is_wide = result.element == DType::I32;
  if (fills_registers(result, target)) {
    if (is_wide && target.has("dotprod")) {
      return by_register(builder, target, "llvm.aarch64.neon.sdot", result, {sums, a, b},
                         {DType::I32, DType::I8});
    }
    if (!is_wide && target.architecture == Architecture::AArch64) {
      return LLVMBuildAdd(builder, sums, neon_pairs(builder, target, result, a, b), "");
    }
    if (has_x86_integers(target) && (!is_wide || target.has_byte_dot)) {
      if (is_signed) move_signs(builder, target, bytes, a, b);
      if (is_wide) {
        const std::string name =
            fmt::format("llvm.x86.avx512.vpdpbusd.{}", 8 * target.vector_bytes);
        return by_register(builder, target, name, result, {sums, a, b});
      }
      const std::string name =
          by_width(target, "llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
                   "llvm.x86.avx512.pmaddubs.w.512");
      return LLVMBuildAdd(builder, sums, by_register(builder, target, name, result, {a, b}), "");
    }
  }
  const Type products{result.element, bytes.lanes};
  LLVMValueRef terms = LLVMBuildMul(builder, builder.convert(a, DType::I8, products),
                                    builder.convert(b, DType::I8, products), "");
  return plus_neighbours(builder, result, terms, bytes.lanes / result.lanes, sums);
}

LLVMValueRef add_pairs(const LlvmBuilder& builder, const Target& target, Type result,
                       LLVMValueRef pairs, LLVMValueRef sums) {
  if (fills_registers(result, target) && target.architecture == Architecture::AArch64) {
    LLVMValueRef added = by_register(builder, target, "llvm.aarch64.neon.saddlp", result, {pairs},
                                     {DType::I32, DType::I16});
    return LLVMBuildAdd(builder, sums, added, "");
  }
  if (!fills_registers(result, target) || !has_x86_integers(target)) {
    LLVMValueRef terms = builder.convert(pairs, DType::I16, {DType::I32, 2 * result.lanes});
    return plus_neighbours(builder, result, terms, 2, sums);
  }
  const std::string name = by_width(target, "llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                    "llvm.x86.avx512.pmaddw.d.512");
  LLVMValueRef ones = builder.constant({DType::I16, 2 * result.lanes}, 1);
  return LLVMBuildAdd(builder, sums, by_register(builder, target, name, result, {pairs, ones}), "");
}

}  // namespace adjoin::cpu
