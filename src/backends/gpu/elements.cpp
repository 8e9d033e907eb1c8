// The schedule of regions whose positions are all independent.
#include <optional>
#include <utility>
#include <vector>

#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "base/dtype_info.hpp"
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

/// A region's positions as a list of vectors.
class Vectors {
 public:
  Vectors(Region region, const Target& target)
      : region_(std::move(region)),
        extents_(region_.extents),
        axis_(smoothest_axis(region_, static_cast<int>(extents_.size()))),
        lanes_(extents_.empty() ? 1 : lanes_along(region_, axis_, target)),
        crossing_(crossing_axis(region_, axis_)) {
    if (lanes_ > 1) extents_[axis_] /= lanes_;
  }

  int64_t count() const { return element_count(extents_); }
  int lanes() const { return lanes_; }

  /// Computes `repeats` vectors that are `stride` apart from `first` on, and then stores them all.
  void emit(Builder& builder, const Index& first, int64_t repeats, int64_t stride,
            const StoreGuard& guard = nullptr) const {
    std::vector<Result> results;
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      results.push_back(compute(builder, first + (repeat * stride)));
    }
    for (const Result& result : results) {
      for (const compiler::Store& store : region_.stores) {
        const bool is_once = region_.has_row && !store.index.depends_on(region_.row_axis());
        const Expr is_due = is_once ? result.is_real & result.starts_row : result.is_real;
        builder.when(guard ? is_due & guard(store) : is_due,
                     [&] { Point(result.point).store(store); });
      }
    }
  }

 private:
  /// A vector that is computed, and not yet stored.
  struct Result {
    Point point;
    Expr is_real;
    Expr starts_row;
  };

  Result compute(Builder& builder, const Index& number) const {
    const Share share(builder, number, count());
    Position position = crossing_ ? position_in_strips(extents_, axis_, *crossing_, share.item)
                                  : position_in(extents_, axis_, share.item);
    const Expr starts_row = builder.inside(region_.has_row ? position.back() : 0, 1);
    if (lanes_ > 1) position[axis_] = (position[axis_] * lanes_) + builder.lanes(lanes_);
    Point point(region_, builder, std::move(position));
    for (const compiler::Store& store : region_.stores) point.value(store.term);
    return {std::move(point), share.is_real, starts_row};
  }

  Region region_;
  Shape extents_;
  int axis_;
  int lanes_;
  std::optional<int> crossing_;
};

}  // namespace

void emit_elements(Builder& builder, const Region& region, const Target& target) {
  const Vectors vectors(region, target);
  // Where vectors are short, a thread takes several, to have as many bytes in flight.
  const int64_t count = vectors.count();
  const bool stores_halves = std::ranges::all_of(region.stores, [&](const compiler::Store& store) {
    return is_half(region.terms[store.term].dtype);
  });
  const int lanes = most_lanes(region, target);
  const int elements = stores_halves && lanes > 1 ? 2 * lanes : lanes;
  const int repeats = count >= kBusyThreads * target.processors ? elements / vectors.lanes() : 1;
  const bool fills_device = count >= int64_t{target.workgroup_threads} * target.processors;
  const int64_t threads = fills_device ? target.workgroup_threads : kUsualThreads;
  const Index task = builder.tasks(divide_up(count, threads * repeats));
  const Index first = (task * (threads * repeats)) + builder.threads(static_cast<int>(threads));
  vectors.emit(builder, first, repeats, threads);
}

void emit_companions(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  std::vector<Vectors> parts = {{compiler::with_merged_axes(fusion.region), target}};
  for (const Region& region : fusion.companions) {
    parts.emplace_back(compiler::with_merged_axes(region), target);
  }
  int64_t tasks = 0;
  for (const Vectors& part : parts) tasks += divide_up(part.count(), kUsualThreads);
  Index task = builder.tasks(tasks);
  const Index thread = builder.threads(kUsualThreads);
  for (const Vectors& part : parts) {
    const int64_t own = divide_up(part.count(), kUsualThreads);
    builder.when(builder.inside(task, own),
                 [&] { part.emit(builder, (task.confined(own) * kUsualThreads) + thread, 1, 0); });
    task = task - own;
  }
}

void emit_elements_in_workgroup(Builder& builder, const Region& region, const Index& thread,
                                const StoreGuard& guard, const Target& target) {
  const Vectors vectors(region, target);
  const int64_t threads = thread.range().high + 1;
  vectors.emit(builder, thread, divide_up(vectors.count(), threads), threads, guard);
}

}  // namespace adjoin::gpu
