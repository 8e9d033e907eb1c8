// Large products of halves, on a device that fetches and multiplies whole blocks by itself.
#pragma once

#include <optional>

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/tiles.hpp"

namespace adjoin::gpu {

/// Above this depth, a product may have to split it among workgroups to fill the device.
inline constexpr int64_t kDeepestUnsplit = 4096;

/// Whether the arithmetic of a product of halves outlasts the latency of its kernel.
bool is_large_product(const compiler::Fusion& product, const Target& target);

/// Nothing unless the fusion is a large product that the target can and should do in blocks. This
/// is the one schedule of a product whose epilogue has a row: a block then spans every column.
std::optional<kernel::BlockProduct> as_block_product(const compiler::Fusion& fusion,
                                                     const Target& target);

/// The whole kernel of a fusion that has an `as_block_product`.
kernel::Kernel finish_block_product(kernel::Builder& builder, const compiler::Fusion& fusion,
                                    const Target& target);

}  // namespace adjoin::gpu
