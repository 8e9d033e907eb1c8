// The kernel code of each elementwise primitive, shared by all back ends.
#pragma once

#include <span>

#include "ir/op.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// `op` of `operands`, which may mix scalars and vectors, as a value of dtype `result`. f16 and
/// bf16 arithmetic is done in f32 and rounded after each operation, so fusing changes no bit.
kernel::Expr emit_elementwise(const ir::OpDef& op, std::span<const kernel::Expr> operands,
                              DType result);

}  // namespace adjoin::compiler
