#include "compiler/groups.hpp"

#include <algorithm>

namespace adjoin::compiler {

int64_t Group::row_length() const { return row ? size_of(*row) : 1; }

Index Group::column() const {
  Index column;
  for (const int axis : row.value_or(std::vector<int>())) {
    column = (column * extents[axis]) + Index::variable(axis, {0, extents[axis] - 1});
  }
  return column;
}

std::vector<int> Group::unused_axes(const Position& position) const {
  std::vector<int> axes;
  for (int axis = 0; axis < extents.size(); ++axis) {
    const auto uses_axis = [&](const Index& index) { return index.depends_on(axis); };
    if (extents[axis] > 1 && std::none_of(position.begin(), position.end(), uses_axis)) {
      axes.push_back(axis);
    }
  }
  return axes;
}

int64_t Group::size_of(const std::vector<int>& axes) const {
  int64_t size = 1;
  for (const int axis : axes) size *= extents[axis];
  return size;
}

}  // namespace adjoin::compiler
