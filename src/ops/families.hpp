// Each file of primitives lists its own, so that adding one changes no central table.
#pragma once

#include <vector>

#include "ir/op.hpp"

namespace adjoin::ops {

using OpList = std::vector<const ir::OpDef*>;

OpList creation_primitives();
OpList arithmetic_primitives();
OpList real_function_primitives();
OpList complex_primitives();
OpList logic_primitives();
OpList bit_primitives();
OpList view_primitives();
OpList window_primitives();
OpList assembly_primitives();
OpList indexing_primitives();
OpList reduction_primitives();
OpList product_primitives();
OpList cumulative_primitives();
OpList sorting_primitives();
OpList control_primitives();

/// The composites of this folder.
OpList formula_composites();
/// Those that compute nothing.
OpList control_composites();

}  // namespace adjoin::ops
