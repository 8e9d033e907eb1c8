// `multiply_or_zero` differs from a multiplication only where that gives NaN. So a schedule may try
// plain products first, if it then checks that none was NaN.
#pragma once

#include <span>
#include <vector>

#include "kernel/builder.hpp"

namespace adjoin::cpu {

/// A few values of which one is NaN if any of `products` is. Arithmetic passes NaN on, so one of
/// the `results` that the products went into can often stand for many.
std::vector<kernel::Expr> nan_witnesses(std::span<const kernel::Expr> products,
                                        std::span<const kernel::Expr> results);

/// Whether `result` is sure to be NaN if `source` is.
bool passes_nan(kernel::Expr source, kernel::Expr result);

}  // namespace adjoin::cpu
