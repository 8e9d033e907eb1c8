// Incomplete factorisation without fill, on the host.
#pragma once

#include <string_view>
#include <vector>

#include "sparse/patterns.hpp"

namespace adjoin::sparse {

/// The factors as slots in levels: see compiler::SubstitutionOperand. No list is padded.
struct IncompleteFactors {
  Indices level_bounds = {0};
  Indices levels;
  Indices rows;
  Indices starts = {0};
  Indices columns;
  std::vector<double> weights;
  std::vector<double> scales;
};

/// ILU(0) of a square matrix, or with `is_cholesky` IC(0) of the symmetric one that has its lower
/// triangle. The factors have no more entries than it has. Throws ArgumentError, which starts with
/// `operation`, for a pivot that cannot be used.
IncompleteFactors factor_incompletely(std::string_view operation, const Rows& pattern,
                                      const std::vector<double>& values, bool is_cholesky);

}  // namespace adjoin::sparse
