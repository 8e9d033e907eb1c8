// The schedule of regions whose positions are all independent.
#include <optional>
#include <utility>
#include <vector>

#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Point;
using compiler::Region;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Position;

/// In vectors: see `position_in_strips`.
constexpr int kStripWidth = 4;
/// How many threads it takes to keep a processor busy while some wait for memory.
constexpr int64_t kBusyThreads = 1024;

/// An axis along which some access is contiguous, though it jumps along `axis`: a transposition.
std::optional<int> crossing_axis(const Region& region, int axis) {
  std::optional<int> crossing;
  region.for_each_index([&](const Index& index) {
    if (std::abs(index.stride(axis).value_or(0)) <= 1) return;
    for (int other = 0; other < std::ssize(region.extents); ++other) {
      if (index.stride(other) == 1) crossing = other;
    }
  });
  return crossing;
}

/// As `position_in`, counting a short way along `fastest` and then along `crossing`, so that a
/// subgroup covers a patch and uses the whole of each memory transaction in both directions.
Position position_in_strips(Shape extents, int fastest, int crossing, const Index& number) {
  const int width = lanes_dividing(extents[fastest], kStripWidth);
  if (width == 1) return position_in(extents, fastest, number);
  extents[fastest] /= width;
  Position position = position_in(extents, crossing, number / width);
  position[fastest] = (position[fastest] * width) + (number % width);
  return position;
}

/// A vector that is computed, and not yet stored.
struct Result {
  Point point;
  Expr is_real;
  Expr starts_row;

  void store(const Region& region) const {
    for (const compiler::Store& each : region.stores) {
      const bool is_once = region.has_row && !each.index.depends_on(region.row_axis());
      is_real.builder().when(is_once ? is_real & starts_row : is_real,
                             [&] { Point(point).store(each); });
    }
  }
};

}  // namespace

void emit_elements(Builder& builder, const Region& region, const Target& target) {
  Shape vectors = region.extents;
  const int axis = smoothest_axis(region, static_cast<int>(vectors.size()));
  const int lanes = vectors.empty() ? 1 : lanes_along(region, axis, target);
  if (lanes > 1) vectors[axis] /= lanes;
  const std::optional<int> crossing = crossing_axis(region, axis);

  // Where vectors are short, a thread takes several, to have as many bytes in flight.
  const int64_t count = element_count(vectors);
  const int repeats =
      count >= kBusyThreads * target.processors ? most_lanes(region, target) / lanes : 1;
  const bool fills_device = count >= int64_t{target.workgroup_threads} * target.processors;
  const int64_t threads = fills_device ? target.workgroup_threads : kUsualThreads;
  const Index task = builder.tasks(divide_up(count, threads * repeats));
  const Index first = (task * (threads * repeats)) + builder.threads(static_cast<int>(threads));

  std::vector<Result> results;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const Share share(builder, first + (repeat * threads), count);
    Position position = crossing ? position_in_strips(vectors, axis, *crossing, share.item)
                                 : position_in(vectors, axis, share.item);
    const Expr starts_row = builder.inside(region.has_row ? position.back() : 0, 1);
    if (lanes > 1) position[axis] = (position[axis] * lanes) + builder.lanes(lanes);
    Point point(region, builder, std::move(position));
    for (const compiler::Store& store : region.stores) point.value(store.term);
    results.push_back({std::move(point), share.is_real, starts_row});
  }
  for (const Result& result : results) result.store(region);
}

}  // namespace adjoin::gpu
