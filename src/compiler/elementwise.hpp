// The kernel code of each elementwise primitive, shared by all back ends.
#pragma once

#include <span>

#include "base/dtype_info.hpp"
#include "ir/op.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// A half as an f32, and anything else as it is. An anchor applies it to what it loads.
kernel::Expr widen(kernel::Expr x);

/// `op` of `operands`, which may mix scalars and vectors, as a value of dtype `result`. f16 and
/// bf16 arithmetic is done in f32 and rounded after each operation, so fusing changes no bit.
kernel::Expr emit_elementwise(const ir::OpDef& op, std::span<const kernel::Expr> operands,
                              DType result);

}  // namespace adjoin::compiler
