// How the GPU schedules of products read the quantised matrix of a compiler::kPanelDot.
#pragma once

#include "compiler/block_panels.hpp"

namespace adjoin::gpu {

/// The columns of a panel. It suits every number of rows, so all programs share a packed matrix.
inline constexpr int kPanelColumns = 32;

/// Four neighbours along the depth, of one column or of a vector of columns.
class WeightQuad {
 public:
  /// `quad` counts along the whole depth. `vector` counts vectors of `lanes` columns.
  WeightQuad(kernel::Builder& builder, const compiler::Fusion& fusion, const kernel::Index& quad,
             const kernel::Index& vector, int lanes);

  /// What `dequantize` gives for neighbour `i`.
  kernel::Expr weight(int i) const;
  /// The two factors of that, in a format without a minimum.
  kernel::Expr number(int i) const;
  kernel::Expr scale() const { return decoder_.scale(group_); }

 private:
  const BlockFormat& format_;
  compiler::BlockDecoder decoder_;
  kernel::Index group_;
  kernel::Expr codes_;
};

}  // namespace adjoin::gpu
