// What the GPU schedules share: dealing work out to threads, and combining their results.
#pragma once

#include <functional>

#include "backends/gpu/target.hpp"
#include "compiler/region.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// Large enough to fill a processor with few workgroups, small enough to spread a small region.
inline constexpr int kUsualThreads = 128;
/// Above this cost of a position, vectors and unrolling add compile time and gain nothing.
inline constexpr int64_t kMostRepeatedCost = 1000;

/// One of `extent` items, for a thread whose number may be past the last. Such a thread repeats
/// the last item, so that it reads safely and reaches every barrier, and discards the result.
struct Share {
  Share(kernel::Builder& builder, const kernel::Index& number, int64_t extent)
      : item(number.range().high < extent ? number : builder.min(number, extent - 1)),
        is_real(builder.inside(number, extent)) {}

  kernel::Index item;
  kernel::Expr is_real;
};

/// Lays out a kernel of `count` independent threads, rounded up to workgroups, and numbers them.
kernel::Index thread_among(kernel::Builder& builder, int64_t count);

/// The most lanes, up to the power of two `limit`, that divide `extent`.
inline int lanes_dividing(int64_t extent, int limit) {
  while (extent % limit != 0) limit /= 2;
  return limit;
}

/// The least power of two from `least` on that is not below `extent`, or else `most`.
inline int power_of_two_covering(int64_t extent, int least, int most) {
  while (least < extent && least < most) least *= 2;
  return least;
}

/// `sum` plus the product of each lane of `a` with that of `b`.
inline kernel::Expr add_products(kernel::Expr a, kernel::Expr b, kernel::Expr sum) {
  for (int lane = 0; lane < a.lanes(); ++lane) sum = fma(extract(a, lane), extract(b, lane), sum);
  return sum;
}

/// The lanes of the longest vector that suits the region's results.
int most_lanes(const compiler::Region& region, const Target& target);
/// How many neighbours along `axis` a thread should take as one vector.
int lanes_along(const compiler::Region& region, int axis, const Target& target);

/// Among the first `count` axes, the one that neighbouring threads should walk.
int smoothest_axis(const compiler::Region& region, int count);
/// Position number `number` of a box, counting along `fastest` first.
kernel::Position position_in(Shape extents, int fastest, const kernel::Index& number);

inline kernel::Expr greater_of(kernel::Expr a, kernel::Expr b) { return kernel::max(a, b); }
inline kernel::Expr sum_of(kernel::Expr a, kernel::Expr b) { return a + b; }

/// Combines the scalar `value` over each aligned group of `threads` threads, a power of two within
/// a subgroup. They all take part, and all get the result.
inline kernel::Expr combine_in_subgroup(
    kernel::Expr value, int threads,
    const std::function<kernel::Expr(kernel::Expr, kernel::Expr)>& combine) {
  for (int mask = threads / 2; mask > 0; mask /= 2) {
    value = combine(value, subgroup_exchange(value, mask));
  }
  return value;
}

}  // namespace adjoin::gpu
