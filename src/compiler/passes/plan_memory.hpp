// Gives every temporary an offset in one arena, shared with those whose lifetimes it misses.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "compiler/steps.hpp"

namespace adjoin::compiler {

struct ArenaLayout {
  /// For each storage; 0 for those that are not temporary.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  /// The last of those bytes, which hold the spare storages and no others.
  int64_t spare_bytes = 0;
  /// See `exec::Plan::arena_cuts`.
  std::vector<int64_t> cuts;
};

/// `is_spare` marks the storages that some runs do without, or is empty. Cuts are at most
/// `piece_bytes` apart, which every storage must fit in. `donors` has, for a result that its
/// step may write over one of its operands, that operand's storage.
ArenaLayout plan_memory(const StepList& list, const std::vector<bool>& is_spare,
                        int64_t piece_bytes, const std::map<int, int>& donors);

}  // namespace adjoin::compiler
