// The left operand of a quantised product, in the form that its codes are multiplied by. It is a
// step of its own, since each of the product's tasks would otherwise repeat it.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// A code is converted to f32 where it lies in its word, which saves a shift, and each f32 element
/// is multiplied by the power of two that brings all products to this multiple of themselves. That
/// changes no digit, but a large product may overflow.
inline constexpr double kMagnification = 0x1p24;

/// What a group of elements adds to a product besides its codes.
enum class GroupFact : std::uint8_t {
  Start,  ///< The sum of the elements times minus the codes' zero. An i32's bits if they are int8.
  Total,  ///< The sum of the elements, which the format's addend multiplies.
  Step,   ///< What an int8 element is a multiple of.
};
inline constexpr int kGroupFacts = 3;

inline Index fact_at(const Index& group, GroupFact fact) {
  return (group * kGroupFacts) + static_cast<int>(fact);
}

/// (f32 [m, k], then the step if there is one), with the attributes `format` and `rounds` of a
/// `kPanelDot`. Gives the elements, as magnified f32 [m, k] or as int8 in u32 [m, k / 4], and then
/// f32 [m, groups * kGroupFacts].
extern const ir::OpDef kStageRows;

void schedule_staged_rows(Builder& builder, const compiler::Fusion& fusion);

}  // namespace adjoin::cpu
