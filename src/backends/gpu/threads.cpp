#include "backends/gpu/threads.hpp"

#include <algorithm>

#include "base/integers.hpp"

namespace adjoin::gpu {

using compiler::Region;
using kernel::Index;
using kernel::Position;

Index thread_among(kernel::Builder& builder, int64_t count) {
  const Index task = builder.tasks(divide_up(count, kUsualThreads));
  return (task * kUsualThreads) + builder.threads(kUsualThreads);
}

int smoothest_axis(const Region& region, int count) {
  int best = count - 1;
  for (int axis = count - 2; axis >= 0; --axis) {
    if (region.is_smoother_along(axis, best)) best = axis;
  }
  return best;
}

Position position_in(Shape extents, int fastest, const Index& number) {
  if (extents.empty()) return {};
  std::rotate(extents.begin() + fastest, extents.begin() + fastest + 1, extents.end());
  Position position = kernel::unflatten(number, extents);
  std::rotate(position.begin() + fastest, position.end() - 1, position.end());
  return position;
}

int most_lanes(const Region& region, const Target& target) {
  if (region.cost() > kMostRepeatedCost) return 1;
  int lanes = target.lanes(DType::U8);
  for (const compiler::Store& store : region.stores) {
    lanes = std::min(lanes, target.lanes(region.terms[store.term].dtype));
  }
  return lanes;
}

int lanes_along(const Region& region, int axis, const Target& target) {
  return lanes_dividing(region.extents[axis], most_lanes(region, target));
}

}  // namespace adjoin::gpu
