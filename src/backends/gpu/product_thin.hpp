// The GPU schedule of a product with few rows, or few columns. Its time is that of reading the
// other operand, so each element of that goes straight from memory to the one thread that uses it.
#pragma once

#include <optional>

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

struct ThinProduct {
  /// Which operand is the small one.
  std::size_t small_operand = 0;
  int64_t tasks = 1;
};

/// Nothing unless the fusion's anchor is a product that `emit_thin_product` does best.
std::optional<ThinProduct> as_thin_product(const compiler::Fusion& fusion, const Target& target);

/// Runs the fusion's prologue too.
void emit_thin_product(kernel::Builder& builder, const compiler::Fusion& fusion,
                       const Target& target);

}  // namespace adjoin::gpu
