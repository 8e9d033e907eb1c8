#include "backends/cpu/schedules/nested_matrix.hpp"

namespace adjoin::cpu {

NestedMatrix::NestedMatrix(const compiler::StridedView& view, int64_t depth_axes)
    : view_(view),
      depth_axes_(depth_axes),
      stretch_extents_(view.type.shape.end() - depth_axes, view.type.shape.end()),
      stretch_strides_(view.strides.end() - depth_axes, view.strides.end()) {
  while (!stretch_extents_.empty() && stretch_strides_.back() == stretch_length_) {
    stretch_length_ *= stretch_extents_.back();
    stretch_extents_.pop_back();
    stretch_strides_.pop_back();
  }
}

Position NestedMatrix::row_start(Position batch, const Index& row) const {
  const Shape& shape = view_.type.shape;
  const Shape extents(shape.begin() + std::ssize(batch), shape.end() - depth_axes_);
  const Position rows = kernel::unflatten(row, extents);
  batch.insert(batch.end(), rows.begin(), rows.end());
  batch.resize(shape.size());
  return batch;
}

Index NestedMatrix::stretch_start(const Index& stretch) const {
  return compiler::StridedView{.strides = stretch_strides_}.at(
      kernel::unflatten(stretch, stretch_extents_));
}

}  // namespace adjoin::cpu
