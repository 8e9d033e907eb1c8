// Writing LLVM IR in terms of the kernel IR's types.
#pragma once

#include <llvm-c/Core.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "backends/cpu/llvm.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::cpu {

/// In registers a bool is one bit, and an f16 or a bf16 is a 16-bit integer.
class LlvmBuilder {
 public:
  explicit LlvmBuilder(LLVMModuleRef module);

  /// Passes for LLVM's own builder.
  operator LLVMBuilderRef() const { return builder_.get(); }
  LLVMModuleRef module() const { return module_; }
  LLVMContextRef context() const { return context_; }

  LLVMTypeRef type(kernel::Type type) const;
  LLVMTypeRef pointer_type() const { return LLVMPointerTypeInContext(context_, 0); }
  LLVMValueRef integer(int64_t value, DType dtype = DType::I64) const;
  LLVMValueRef constant(kernel::Type type, std::uint64_t bits) const;
  /// The vector whose lane i is `value(i)`.
  LLVMValueRef integers(kernel::Type type, const std::function<int(int)>& value) const;

  LLVMValueRef splat(LLVMValueRef scalar, int lanes) const;
  /// A scalar has the same value in every lane.
  LLVMValueRef extract(LLVMValueRef value, LLVMValueRef lane) const;
  LLVMValueRef extract(LLVMValueRef value, int lane) const { return extract(value, integer(lane)); }
  /// Lane i of the result is lane `source(i)` of `vector`.
  LLVMValueRef shuffle(LLVMValueRef vector, int lanes, const std::function<int(int)>& source) const;
  /// For an intrinsic that is overloaded on the type of its first argument alone.
  LLVMValueRef intrinsic(std::string_view name,
                         std::initializer_list<LLVMValueRef> arguments) const;

  /// An opcode from Negate to Bitcast. `from` is the dtype of the first operand.
  LLVMValueRef arithmetic(kernel::Opcode opcode, kernel::Type result, DType from, LLVMValueRef a,
                          LLVMValueRef b, LLVMValueRef c) const;
  LLVMValueRef less(DType dtype, LLVMValueRef a, LLVMValueRef b) const;
  LLVMValueRef convert(LLVMValueRef value, DType from, kernel::Type to) const;

 private:
  LLVMValueRef pair_fma(LLVMValueRef pair, LLVMValueRef pairs, LLVMValueRef sums, int lanes) const;

  LLVMModuleRef module_;
  LLVMContextRef context_;
  Owned<LLVMBuilderRef, LLVMDisposeBuilder> builder_;
};

}  // namespace adjoin::cpu
