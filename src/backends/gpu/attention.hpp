// The GPU schedules of nn::kAttention and its gradient.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// Whether the dtype is f32 or f64, and some tile of these widths fits in shared memory.
bool attention_fits(const TensorType& queries, const TensorType& values, const Target& target);

/// A workgroup takes a tile of one head's queries and walks the keys a tile at a time. It keeps a
/// running maximum and sum for each query, so no more than a tile of scores ever exists.
void emit_attention(kernel::Builder& builder, const compiler::Fusion& fusion, const Target& target);

/// The same with matrix tiles for both products, with each weight as a pair of halves.
/// Emits nothing and returns false unless q, k and v are of one half type that has tiles, and fit.
bool emit_attention_in_tiles(kernel::Builder& builder, const compiler::Fusion& fusion,
                             const Target& target);

/// The same for a target with open tiles, where scores and weights never leave their registers.
/// Likewise emits nothing if the heads are too wide, or too few to fill the device.
bool emit_attention_in_registers(kernel::Builder& builder, const compiler::Fusion& fusion,
                                 const Target& target);

/// The gradient takes a kernel for each part, since workgroups cannot add to each other's sums.
/// All but the first have the first's result as a further operand, and give a result for each head
/// of q.
enum class GradientPart : std::uint8_t { Statistics, Queries, Keys, Values };

/// For each query: its greatest score, what normalises its weights, and their cotangents' mean.
inline constexpr int64_t kStatistics = 3;

bool attention_gradient_fits(const TensorType& queries, const TensorType& values,
                             const Target& target);

/// The anchor has the operands and attributes of nn::kAttentionGradient, and the attribute `part`.
void emit_gradient_part(kernel::Builder& builder, const compiler::Fusion& fusion,
                        const Target& target);

}  // namespace adjoin::gpu
