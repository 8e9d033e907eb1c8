// Products with a quantised matrix on the CPU. Each lane is a column of the result, so no sum
// crosses lanes and a block's scale is a vector.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// Packs the weights of each quantised product, and stages its rows if it multiplies codes.
Graph lay_out_quantized_products(const Graph& graph, const Target& target);

/// For a fusion whose anchor reads panels of blocks, and f32 rows that are contiguous.
void schedule_quantized_product(Builder& builder, const compiler::Fusion& fusion,
                                const Target& target);

}  // namespace adjoin::cpu
