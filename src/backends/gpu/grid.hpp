// Laying a kernel's tasks out over a device's three axes of workgroups.
#pragma once

#include <array>
#include <cstdint>

#include "base/fail.hpp"
#include "base/integers.hpp"

namespace adjoin::gpu {

/// Workgroup (x, y, z) runs task `x + grid[0] * (y + grid[1] * z)`, if there is such a task.
using Grid = std::array<int64_t, 3>;

/// Throws UnsupportedError if the tasks do not fit within `limit`.
inline Grid grid_for(int64_t tasks, const Grid& limit) {
  Grid grid = {};
  int64_t left = std::max<int64_t>(tasks, 1);
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    const int64_t layers = divide_up(left, limit.at(axis));
    grid.at(axis) = divide_up(left, layers);
    left = layers;
  }
  if (left > 1) {
    fail<UnsupportedError>("a kernel needs {} workgroups, and the device's limit is {} x {} x {}",
                           tasks, limit[0], limit[1], limit[2]);
  }
  return grid;
}

}  // namespace adjoin::gpu
