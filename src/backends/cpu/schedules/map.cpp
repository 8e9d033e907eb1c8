#include <algorithm>

#include "backends/cpu/schedules/regions.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::cpu {
namespace {

/// A body up to this size works on two registers at a time, which hides the latency of its chain of
/// instructions. A larger one has parallel work of its own, and no registers to spare.
constexpr int64_t kMostCostToPair = 64;

}  // namespace

void schedule_map(Builder& builder, const Region& region, const Target& target) {
  if (region.extents.empty()) {
    compiler::Point(region, builder, {}).store_all();
    return;
  }
  const int axis = region.row_axis();
  const int64_t length = region.extents.back();
  const Shape lines(region.extents.begin(), region.extents.end() - 1);
  const int narrow = register_lanes(region, axis, target);
  const int lanes = region.cost() <= kMostCostToPair ? 2 * narrow : narrow;
  const int64_t per_task = positions_per_task(region, narrow);

  // A task takes several short lines, or one stretch of a long one.
  const int64_t vector_count = length / lanes;
  const int64_t stretches = std::max<int64_t>(1, length / per_task);
  const int64_t per_stretch = divide_up(vector_count, stretches);
  const Vectors vectors(region, axis);
  parallel_loop(
      builder, element_count(lines) * stretches, per_task / length, [&](const Index& item) {
        Position position = kernel::unflatten(item / stretches, lines);
        position.emplace_back();
        const auto store_at = [&](const Index& start, int width) {
          position.back() = start;
          vectors.emit(builder, position, width, [&](const Region& version, const Position& at) {
            compiler::Point(version, builder, at).store_all();
          });
        };
        const Index first = (item % stretches) * per_stretch;
        builder.loop(first, builder.min(first + per_stretch, vector_count),
                     [&](const Index& vector) { store_at(vector * lanes, lanes); });
        if (const int rest = static_cast<int>(length % lanes); rest > 0) {
          when_equal(builder, item % stretches, stretches - 1,
                     [&] { store_at(length - rest, rest); });
        }
      });
}

}  // namespace adjoin::cpu
