// Kernel code for the anchors that every device shares: running totals, merges and butterflies.
#pragma once

#include <cstdint>
#include <functional>

#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// An anchor and its epilogue, cut into independent walks for a back end to deal out.
struct Walks {
  int64_t count = 0;
  /// Roughly how many elements each one writes.
  int64_t length = 0;
  std::function<void(kernel::Builder&, const Index& walk)> emit;
};

/// What suits a device. Results do not depend on it.
struct WalkLimits {
  /// How many neighbouring running totals may advance as one vector: a power of two.
  int lanes = 1;
  /// The most records in one walk of a merge, which starts with a search: a power of two.
  int64_t records = 1;
};

bool is_walked(const ir::OpDef* anchor);

/// The walks refer to `fusion`. Operands may have any strides.
Walks walks_of(const Fusion& fusion, const WalkLimits& limits);

}  // namespace adjoin::compiler
