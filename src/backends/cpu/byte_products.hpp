// `Opcode::ByteDot` and `Opcode::AddPairs` in LLVM IR. Code generation alone does not find the
// instructions for them, so they are named where the processor has them.
#pragma once

#include "backends/cpu/llvm_builder.hpp"
#include "backends/cpu/target.hpp"

namespace adjoin::cpu {

LLVMValueRef byte_dot(const LlvmBuilder& builder, const Target& target, kernel::Type result,
                      bool is_signed, LLVMValueRef a, LLVMValueRef b, LLVMValueRef sums);

LLVMValueRef add_pairs(const LlvmBuilder& builder, const Target& target, kernel::Type result,
                       LLVMValueRef pairs, LLVMValueRef sums);

}  // namespace adjoin::cpu
