// Gives every temporary an offset in one arena, shared with those whose lifetimes it misses.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/steps.hpp"

namespace adjoin::compiler {

struct ArenaLayout {
  /// For each storage; 0 for those that are not temporary.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

ArenaLayout plan_memory(const StepList& list);

}  // namespace adjoin::compiler
