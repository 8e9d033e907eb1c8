#include "backends/gpu/scan_tiling.hpp"

#include <algorithm>

#include "backends/gpu/threads.hpp"

namespace adjoin::gpu {
namespace {

constexpr int kUsualElements = 4;
constexpr int64_t kLargestHalvedState = 16;
/// For each processor.
constexpr int64_t kBusyThreads = 512;
constexpr int kMostElements = 32;
constexpr int kUsualChannels = 32;
/// The most states that a thread holds for the walk back, each with its decay.
constexpr int kMostHeldStates = 32;
constexpr int kLongestRun = 8;
constexpr int kLongestStage = 64;

/// The walk back waits on long chains of exchanges. Where few threads would hide those, each takes
/// half as much of a small state.
int wanted_elements(const nn::ScanExtents& extents, bool is_differentiated, const Target& target) {
  const int64_t threads =
      extents.batch * extents.channels * divide_up(extents.state, kUsualElements);
  const bool is_halved = is_differentiated && extents.state <= kLargestHalvedState &&
                         threads < kBusyThreads * target.processors;
  return is_halved ? kUsualElements / 2 : kUsualElements;
}

}  // namespace

ScanTiling::ScanTiling(const nn::ScanExtents& extents, DType dtype, bool is_differentiated,
                       const Target& target)
    : subgroup(target.subgroup_threads),
      sharers(power_of_two_covering(
          divide_up(extents.state, wanted_elements(extents, is_differentiated, target)), 1,
          subgroup)),
      elements(
          static_cast<int>(std::min<int64_t>(divide_up(extents.state, sharers), kMostElements))),
      threads(
          std::clamp(sharers * power_of_two_covering(extents.group_channels(), 1, kUsualChannels),
                     subgroup, target.workgroup_threads)),
      run(power_of_two_covering(extents.length, 1, kLongestRun)),
      stage(power_of_two_covering(extents.length, 1, kLongestStage)) {
  const int64_t room = target.shared_bytes / size_bytes(dtype);
  while (run > 2 && (run * elements > kMostHeldStates || backward_elements() > room)) run /= 2;
  while (threads > subgroup && backward_elements() > room) threads /= 2;
  while (stage > run && staged_elements(stage, 2) > room) stage /= 2;
  fits = state() >= extents.state && backward_elements() <= room;

  // Checkpoints take state / interval times the memory of x, and the slices' sums take
  // 2 * state / (the channels of a slice) times.
  const bool is_small = state() <= 2 * run;
  interval = is_small ? run : round_up(state(), run);
  tiles = divide_up(extents.group_channels(), channels());
  slice = divide_up(is_small ? 2 * extents.state : extents.state, channels());
}

}  // namespace adjoin::gpu
