#pragma once

#include "exec/plan.hpp"

namespace adjoin::exec {

/// The size of the array that an entry of a run's table points to.
inline std::int64_t entry_bytes(const Plan& plan, std::size_t entry) {
  if (entry < plan.first_param()) return size_bytes(plan.inputs[entry]);
  if (entry < plan.first_constant()) return size_bytes(plan.params[entry - plan.first_param()]);
  if (entry >= plan.first_output()) return size_bytes(plan.outputs[entry - plan.first_output()]);
  return plan.constants[entry - plan.first_constant()].size_bytes();
}

}  // namespace adjoin::exec
