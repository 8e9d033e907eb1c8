// Matrix products on the CPU. A weight on the right is packed into panels by ordinary graph
// operations, and so only once. Any other matrix is copied a piece at a time by the product itself.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// [batch..., m, k] times [batch..., panels, k / group, lanes * group]: a `dot` whose right operand
/// is cut into panels of `lanes` columns, the last one padded. `group` neighbours in a column lie
/// side by side: 2 for `Opcode::PairFma`, and otherwise 1. Attributes: `group`, and `columns`,
/// without the padding.
extern const ir::OpDef kPackedDot;

/// The same with a left operand of [batch..., rows..., depths...], so that the patches of a
/// convolution are read where they lie and never stored. A further attribute: `depth_axes`.
extern const ir::OpDef kWindowedDot;

/// A product widens halves into scratch memory only up to this depth. A deeper left operand must
/// be f32.
inline constexpr int64_t kDeepestWidened = 1 << 15;

/// A deeper product is summed in runs of this length, since one running sum would lose its digits.
inline constexpr int64_t kLongestRun = 2048;

/// Enough tasks to keep a machine's cores evenly busy, unless each would get fewer products than
/// are worth handing over.
inline constexpr int64_t kEnoughProductTasks = 16;
inline constexpr int64_t kFewestProductsPerTask = 1 << 17;

/// Replaces a `dot` by one of those if it takes a weight, halves or patches. A deep one with few
/// results becomes a sum of several.
Graph pack_products(const Graph& graph, const Target& target);

void schedule_product(Builder& builder, const compiler::Fusion& fusion, const Target& target);

/// For a `dot` of f32 or f64, whose operands have any strides.
void schedule_staged_product(Builder& builder, const compiler::Fusion& fusion,
                             const Target& target);

/// Emits nothing and returns false unless it is a `packed_dot` of one row and fixed extents, whose
/// `group` is 1.
bool schedule_single_row_product(Builder& builder, const compiler::Fusion& fusion);

}  // namespace adjoin::cpu
