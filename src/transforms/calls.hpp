// The operations that hold a function.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/op.hpp"

namespace adjoin::transforms {

// Their forms for a function with no effect.
const ir::OpDef& pure_checkpoint();
const ir::OpDef& pure_custom_call();

// All their forms, by file, so that a saved program can name them.
std::vector<const ir::OpDef*> checkpoint_operations();
std::vector<const ir::OpDef*> custom_operations();
std::vector<const ir::OpDef*> control_operations();
std::vector<const ir::OpDef*> linear_solve_operations();

/// An `id` for a custom call that no other in this process has. It is never 0.
std::int64_t new_custom_call_id();

}  // namespace adjoin::transforms
