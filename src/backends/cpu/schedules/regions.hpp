// The CPU's schedules for fusions without an anchor.
#pragma once

#include <optional>

#include "backends/cpu/schedules/vectors.hpp"

namespace adjoin::cpu {

/// For a region without a row: vectors along the last axis.
void schedule_map(Builder& builder, const Region& region, const Target& target);

/// For a region without a row: an axis along which it reads an operand that it writes transposed.
std::optional<int> transposed_axis(Builder& builder, const Region& region);

/// Turns such operands a tile at a time in scratch memory, so that all memory is walked by whole
/// cache lines.
void schedule_transposition(Builder& builder, const Region& region, int axis);

/// For a region with a row: vectors along the row, or across rows if that suits memory better.
void schedule_rows(Builder& builder, const Region& region, const Target& target);

/// Rows longer than this are never summed by one lane.
inline constexpr int64_t kLongestColumn = 256;
/// Nor are rows longer than this summed by one kernel.
inline constexpr int64_t kLongestRow = 32768;

}  // namespace adjoin::cpu
