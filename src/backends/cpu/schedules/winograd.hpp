// Winograd's minimal filtering, F(2×2, 3×3): a square of four results of a 3 × 3 convolution from
// 16 products for each pair of channels, in place of 36.
//
// A result is computed from its own window alone, but from terms that cancel: each pixel meets each
// weight. A huge pixel under a weight of 0 would swamp it, and an infinity would turn into NaN. So
// a result that is far smaller than its terms, or not finite, is summed again the plain way.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// A `dot` of patches [batch..., images, height, width, 3, 3, channels] that lie one pixel apart.
/// Further operands: the transformed filters [batch..., panels, 16 * channels, lanes], and the
/// plain ones [batch..., 3, 3, channels, columns].
extern const ir::OpDef kWinogradDot;

/// The product of `patches`, the left operand of a `windowed_dot`, with the matrix `filters`. No
/// value unless the patches are such, and the product is large enough to repay the transforms.
/// `pack` cuts a matrix into panels.
Value by_winograd(const Value& patches, const Value& filters,
                  const std::function<Value(const Value&)>& pack);

void schedule_winograd(Builder& builder, const compiler::Fusion& fusion, const Target& target);

}  // namespace adjoin::cpu
