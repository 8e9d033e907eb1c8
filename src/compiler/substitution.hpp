// The anchor that solves with sparse triangular factors, and its kernel code for every back end.
#pragma once

#include <cstdint>

#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// The operands of kSubstitution, each after a batch axis. Factors of n rows have 2n slots: n that
/// compute y = L⁻¹ x, and then n that compute z = U⁻¹ y. A slot sets one row of its result to that
/// of its source times `scale`, plus the sum of `weight` times rows of the result. Slots come in
/// levels, and read only what earlier levels have set.
enum class SubstitutionOperand : std::uint8_t {
  LevelBounds,  ///< [3]: 0, the first level of U, and the number of levels.
  Levels,       ///< [2n + 1]: the first slot of each level, and then 2n.
  Rows,         ///< [2n]
  Starts,       ///< [2n + 1]: the first entry of each slot, and then their number.
  Columns,      ///< [entries]
  Weights,      ///< [entries]
  Scales,       ///< [2n]
  Source,       ///< x [n, width]
};

/// Gives y and z, which have the type of x.
extern const ir::OpDef kSubstitution;

/// A task for each member of the batch. On a GPU, its `threads` threads share each level. A CPU
/// passes 1.
void emit_substitution(kernel::Builder& builder, const Fusion& fusion, int threads);

}  // namespace adjoin::compiler
