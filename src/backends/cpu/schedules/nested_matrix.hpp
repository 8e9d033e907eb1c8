#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// A view of [batch..., rows..., depths...] as a stack of matrices. Each row is a number of
/// stretches of neighbouring elements: just one in an ordinary matrix, and one for each line of a
/// window in the patches of a convolution.
class NestedMatrix {
 public:
  /// The last axis must have a stride of 1.
  NestedMatrix(const compiler::StridedView& view, int64_t depth_axes);

  int64_t depth() const { return stretches() * stretch_length_; }
  int64_t stretches() const { return element_count(stretch_extents_); }
  int64_t stretch_length() const { return stretch_length_; }

  /// The position in the view of a row's first element.
  Position row_start(Position batch, const Index& row) const;
  /// The offset of a stretch from the start of its row.
  Index stretch_start(const Index& stretch) const;

 private:
  const compiler::StridedView& view_;
  int64_t depth_axes_;
  int64_t stretch_length_ = 1;
  /// The axes that count the stretches of a row.
  Shape stretch_extents_;
  Shape stretch_strides_;
};

}  // namespace adjoin::cpu
