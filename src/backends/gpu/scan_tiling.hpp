// The sizes of the pieces that a GPU cuts a selective scan into.
#pragma once

#include "backends/gpu/target.hpp"
#include "base/integers.hpp"
#include "nn/selective_scan.hpp"

namespace adjoin::gpu {

/// A workgroup has a tile of one group's channels, and a few threads share each channel's state.
struct ScanTiling {
  /// The lanes of one access to shared memory.
  static constexpr int kVectorLanes = 4;

  /// A scan that `is_differentiated` has one tiling in both directions, as its checkpoints need.
  ScanTiling(const nn::ScanExtents& extents, DType dtype, bool is_differentiated,
             const Target& target);

  int channels() const { return threads / sharers; }
  int subgroups() const { return threads / subgroup; }
  /// With the elements past the state's end.
  int state() const { return sharers * elements; }
  int64_t slices() const { return divide_up(tiles, slice); }

  /// The distance between channels' steps in shared memory, which spreads them over its banks.
  static int pitch(int steps) { return steps > kVectorLanes ? steps + kVectorLanes : steps; }
  int64_t staged_elements(int64_t steps, int channel_arrays) const {
    const int64_t row = pitch(static_cast<int>(steps));
    return (row * ((channel_arrays * channels()) + 1)) + (2 * steps * state());
  }
  /// One subgroup's sums for b, or for c. The spare step puts the two in different banks.
  int64_t sums_elements() const { return int64_t{run + 1} * state(); }
  int64_t backward_elements() const {
    return staged_elements(run, 5) + (2 * sums_elements() * subgroups()) + kVectorLanes;
  }

  int subgroup;
  /// The threads that share a channel, and the state elements of each.
  int sharers;
  int elements;
  int threads;
  /// The steps that are unrolled, those in a stage of the forward pass, and those of a checkpoint.
  int run;
  int stage;
  int64_t interval = 0;
  /// The tiles of a group, and of a slice.
  int64_t tiles = 0;
  int64_t slice = 0;
  bool fits = false;
};

}  // namespace adjoin::gpu
