// The anchors that walk the rows of a sparse pattern, and the kernel code that every back end's
// schedules share for them. Their first operands are a pattern that has been checked: `col_idx`
// [patterns, entries] and `row_ptr` [patterns, rows + 1], where `patterns` is 1 or the batch.
#pragma once

#include <cstdint>
#include <functional>

#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// (pattern, values [batch, entries], x [batch, columns, width]) to [batch, rows, width].
extern const ir::OpDef kSparseProduct;

/// As a product, but of the entries on the diagonal alone.
extern const ir::OpDef kSparseDiagonalProduct;

/// (pattern, left [batch, rows, width], right [batch, columns, width]) to [batch, entries]: the
/// elements of left · rightᵀ that are in the pattern.
extern const ir::OpDef kSparseSample;

/// A product with one vector x, whose rows average at most kLongestFormRow entries. Its second
/// result has, for each kRowsPerForm rows, their part of xᵀ A x.
extern const ir::OpDef kSparseForm;
inline constexpr int64_t kLongestFormRow = 8;
inline constexpr int kRowsPerForm = 128;

inline bool is_sparse(const ir::OpDef* anchor) {
  return anchor == &kSparseProduct || anchor == &kSparseDiagonalProduct ||
         anchor == &kSparseSample || anchor == &kSparseForm;
}

struct SparseSizes {
  explicit SparseSizes(const Fusion& fusion);

  int64_t batch;
  int64_t rows;
  int64_t entries;
  int64_t width;
  /// The entries of an average row, rounded.
  int64_t usual_length;
  /// Of the result.
  DType dtype;
};

/// One row of one matrix of the batch. It must not outlive the block that it was made in.
class SparseRow {
 public:
  SparseRow(kernel::Builder& builder, const Fusion& fusion, Index member, Index row);

  const Index& begin() const { return begin_; }
  const Index& end() const { return end_; }

  /// Runs `body` for every `step`-th entry from `first` to the end of the row.
  void for_entries(const Index& first, int64_t step,
                   const std::function<void(const Index& entry)>& body) const;

  /// For a product: `total` plus the entry's term, at a position along the width or a vector of
  /// them.
  kernel::Expr add_term(kernel::Expr total, const Index& entry, const Index& across) const;

  /// For a form: the element of x that this row's sum is multiplied by.
  kernel::Expr own_element() const;

  /// For a sample: computes the entry, in vectors of `lanes` along the width, and runs its
  /// epilogue.
  void sample(const Index& entry, int lanes) const;

 private:
  kernel::Expr load(std::size_t operand, Position position) const;
  Index column(const Index& entry) const;

  kernel::Builder* builder_;
  const Fusion* fusion_;
  SparseSizes sizes_;
  Index member_;
  Index row_;
  Index begin_;
  Index end_;
};

}  // namespace adjoin::compiler
