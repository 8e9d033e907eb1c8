// The sparse Cholesky factorisation.
#pragma once

#include <memory>
#include <span>

#include "sparse/factors.hpp"
#include "sparse/supernodes.hpp"

namespace adjoin::sparse {

/// Null unless the matrix is positive definite. The factors refer to `shape`, and their bits depend
/// neither on the processor nor on the number of threads.
std::unique_ptr<Factors> cholesky(const Supernodes& shape, std::span<const double> values,
                                  const ParallelFor& parallel_for);

}  // namespace adjoin::sparse
