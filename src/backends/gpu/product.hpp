// The GPU schedules of `dot`, for any extents, batches and strides, with a fused epilogue.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// How a product multiplies. Either way its sums are f32, or f64 if its operands are.
enum class ProductRoute : std::uint8_t {
  Wide,       ///< Fused multiply-adds in registers. Half operands are widened.
  F16Tiles,   ///< The target's matrix tiles. Operands of another dtype are rounded to f16.
  BF16Tiles,  ///< Likewise for bf16.
};

/// Whether the product is worth a workgroup for each block. The others are better fused as sums
/// of products: integers, outer products, and results of a few elements.
bool is_blocked_product(const TensorType& left, const TensorType& right);

/// The fastest route that rounds no operand: tiles if both are of one half type that the target
/// has tiles for.
ProductRoute exact_route(const compiler::Fusion& fusion, const Target& target);

/// A route of tiles needs a target that has them, and operands that are not f64.
void emit_product(kernel::Builder& builder, const compiler::Fusion& fusion, ProductRoute route,
                  const Target& target);

}  // namespace adjoin::gpu
