// Kernel code for one pass of a fast Fourier transform, on any device.
#pragma once

#include <span>
#include <vector>

#include "compiler/sequences.hpp"

namespace adjoin::compiler {

/// The discrete Fourier transform of `numbers`, in whose lanes real and imaginary parts alternate.
/// Each result but the first is multiplied by one of the `twiddles`, if there are any.
std::vector<kernel::Expr> butterfly(std::span<const kernel::Expr> numbers,
                                    std::span<const kernel::Expr> twiddles, int64_t sign);

/// A walk does the butterflies that fill a vector of `lanes` reals or a cache line, or just one.
Walks butterflies(const Fusion& fusion, int lanes);

}  // namespace adjoin::compiler
