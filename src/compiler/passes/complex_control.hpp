// Loops and branches over complex values.
#pragma once

#include "ir/rewrite.hpp"

namespace adjoin::compiler {

/// A loop or a `cond` that has two real operands or results for each complex one of `call`.
/// Nothing if there is no complex one.
ir::Replacement control_in_parts(const Graph& target, const ir::Call& call,
                                 std::span<const TensorType> results);

}  // namespace adjoin::compiler
