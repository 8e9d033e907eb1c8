// Emitting a region's formulas as kernel IR. Schedules choose the positions; this does the rest.
#pragma once

#include <vector>

#include "compiler/region.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// A region's terms at one position, or at a vector of them if the position holds a lane index.
/// Each term is emitted when first asked for, so a Point must not outlive the block it is used in.
class Point {
 public:
  /// `position` has an index of `builder` for each axis.
  Point(const Region& region, kernel::Builder& builder, Position position);

  /// A point of the same row at `column`, which inherits the terms that do not vary along the row.
  Point along_row(const Index& column) const;

  /// A scalar if the term is the same in every lane.
  kernel::Expr value(int term);
  /// Supplies a term's value: required for Reduce terms, and a way to reuse any other.
  void define(int term, kernel::Expr value);
  void define_anchor(kernel::Expr value);
  void store(const Store& store);
  void store_all();

 private:
  Index variable(int id, kernel::Range range);
  /// `buffer` is the one that the index is an offset in, or -1.
  Index resolve(const Index& index, int buffer = -1);
  kernel::Expr emit(const Term& term);

  const Region* region_;
  kernel::Builder* builder_;
  Position position_;
  std::vector<kernel::Expr> values_;
};

/// Runs a region that is the epilogue of an anchor, for its `result` at `position`.
void emit_epilogue(kernel::Builder& builder, const Region& region, const Position& position,
                   kernel::Expr result);

/// One sweep along a row.
struct RowPass {
  /// Terms that do not vary along the row and that this pass uses: emit them before its loop.
  std::vector<int> invariants;
  /// Terms that an earlier pass kept: defining them saves computing them again.
  std::vector<int> reused;
  /// Terms that a later pass would like to reuse.
  std::vector<int> kept;
  /// The Reduce terms that are known after this pass.
  std::vector<int> reductions;
  /// The stores done at every position of the row.
  std::vector<const Store*> stores;
};

/// The fewest sweeps that compute a region with a row.
struct RowPlan {
  std::vector<RowPass> passes;
  /// The stores done once for the row, after the last pass.
  std::vector<const Store*> row_stores;
};

/// The plan points into `region`.
RowPlan plan_row(const Region& region);

/// The scalar that a Reduce term starts from.
kernel::Expr reduction_identity(kernel::Builder& builder, const Term& reduction);
/// Combines two partial results of a Reduce term.
kernel::Expr reduction_step(const Term& reduction, kernel::Expr a, kernel::Expr b);

}  // namespace adjoin::compiler
