// What the known part of a body hands to its linear part. A loop stacks that for every step.
#pragma once

#include "transforms/bodies.hpp"

namespace adjoin::transforms {

/// As `split_body`, but the linear part finds some residuals again: views, and cheap elementwise
/// functions of other residuals and of the inputs that are `at_hand`, which cost nothing to keep.
SplitBody split_sparingly(const Graph& body, const Flags& is_linear, const Flags& at_least,
                          const Flags& at_hand);

}  // namespace adjoin::transforms
