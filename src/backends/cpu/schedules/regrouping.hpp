// A loop's step can start only when the one before has ended, so its time is that of its longest
// chain of instructions. Where nobody has said how a step's sums round, that chain is shortened.
#pragma once

#include <span>
#include <vector>

#include "kernel/builder.hpp"

namespace adjoin::cpu {

/// `results` again, with each sum that depends on `carries` adding its terms in the order in which
/// they are ready, by fused multiply-adds where that is quicker. A NaN in any term still reaches
/// the same results. They come back as they are if such a value goes into memory or a variable.
std::vector<kernel::Expr> regroup_sums(std::span<const kernel::Expr> results,
                                       std::span<const kernel::Expr> carries);

}  // namespace adjoin::cpu
