#pragma once

#include "exec/plan.hpp"

namespace adjoin::exec {

/// What a step runs, as the type that the plan's back end makes. Null for a host call or control
/// flow.
template <class Own = Executable>
const Own* executable_of(const Step& step) {
  const auto* const executable = std::get_if<std::shared_ptr<const Executable>>(&step.action);
  return executable == nullptr ? nullptr : static_cast<const Own*>(executable->get());
}

}  // namespace adjoin::exec
