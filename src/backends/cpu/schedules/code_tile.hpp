// A tile of a quantised product that multiplies the codes themselves, and scales each group's sum.
// No weight is ever formed, which is the faster way for few rows and the only one for int8 rows.
#pragma once

#include <vector>

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// `height` rows of the result, and `lanes` columns within one panel.
struct CodeTile {
  Index first_row;
  int height = 1;
  Index panel;
  Index first_lane;
  int lanes = 1;
};

/// A vector for each row. The anchor of `fusion` is a `kPanelDot` whose last two operands are the
/// results of `kStageRows`.
std::vector<Expr> multiply_code_tile(Builder& builder, const compiler::Fusion& fusion,
                                     const Target& target, const CodeTile& tile);

/// Fetches one span's share of a block. A block past the end of its panel is in the next one.
void prefetch_span(Builder& builder, const compiler::Fusion& fusion, const Index& panel,
                   const Index& block, const Index& span);

}  // namespace adjoin::cpu
