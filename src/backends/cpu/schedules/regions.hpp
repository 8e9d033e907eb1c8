// The CPU's schedules for fusions without an anchor.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"

namespace adjoin::cpu {

/// For a region without a row: vectors along the last axis.
void schedule_map(Builder& builder, const Region& region, const Target& target);

/// For a region with a row: vectors along the row, or across rows if that suits memory better.
void schedule_rows(Builder& builder, const Region& region, const Target& target);

/// Rows longer than this are never summed by one lane.
inline constexpr int64_t kLongestColumn = 256;

}  // namespace adjoin::cpu
