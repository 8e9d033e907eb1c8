// The operations that hold a function, in their forms for a function with no effect.
#pragma once

#include "ir/op.hpp"

namespace adjoin::transforms {

const ir::OpDef& pure_checkpoint();
const ir::OpDef& pure_custom_call();

}  // namespace adjoin::transforms
