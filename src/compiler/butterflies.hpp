// Kernel code for one pass of a fast Fourier transform, on any device.
#pragma once

#include "compiler/sequences.hpp"

namespace adjoin::compiler {

/// A walk does the butterflies that fill a vector of `lanes` reals or a cache line, or just one.
Walks butterflies(const Fusion& fusion, int lanes);

}  // namespace adjoin::compiler
