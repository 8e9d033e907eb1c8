#pragma once

#include "backends/cpu/schedules/vectors.hpp"

namespace adjoin::cpu {

/// Scratch memory in which a product's sums wait for its epilogue: some rows of one block of
/// panels. The epilogue is then a loop, and is emitted once rather than for each register.
class Strip {
 public:
  /// A block is `block_panels` panels of `lanes` columns, and never more than `most_panels`.
  Strip(Builder& builder, const Region& epilogue, DType dtype, int lanes,
        const Extent& block_panels, int64_t most_panels, int64_t rows);

  Expr load(const Index& row, const Index& panel) const;
  void store(const Index& row, const Index& panel, Expr sums) const;

  /// Fetches what the epilogue will load and store for some rows of a panel of `block`.
  void prefetch(const Position& batch, const Index& first_row, const Index& end_row,
                const Index& block, const Index& panel) const;
  /// Runs the epilogue on some rows of `block`, whose sums start at `strip_row`.
  void finish(const Position& batch, const Index& first_row, const Index& end_row,
              const Index& block, const Index& strip_row) const;

 private:
  Index slot(const Index& row, const Index& panel, int lanes) const;

  Builder& builder_;
  const Region& region_;
  int lanes_;
  Extent block_panels_;
  int64_t most_panels_;
  int buffer_;
};

}  // namespace adjoin::cpu
