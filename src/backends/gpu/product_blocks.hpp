// What the routes of a product share: a workgroup owns a block of the result, and the blocks of
// the operands that it needs pass through shared memory.
#pragma once

#include <functional>

#include "backends/gpu/staging.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::gpu {

/// Of a product, or of a part of one: [rows, depth] times [depth, columns].
struct Extents {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

Extents extents_of(const compiler::Fusion& product);

/// The rows and columns of a block, in powers of two from `least` to `most`: as large as the result
/// needs, but small enough that most processors get one. The depth covers the product's, if it may.
Extents choose_block(const compiler::Fusion& product, Extents least, Extents most,
                     const Target& target);

/// How the blocks of the two operands lie in shared memory.
struct FactorLayouts {
  BlockLayout left;
  BlockLayout right;

  int64_t bytes() const { return left.bytes() + right.bytes(); }
};

/// The block of a product's result that one workgroup owns.
class ResultBlock {
 public:
  ResultBlock(kernel::Builder& builder, const compiler::Fusion& fusion, int64_t rows,
              int64_t columns, int64_t threads, const Target& target);

  const kernel::Index& thread() const { return thread_; }
  const kernel::Position& batch() const { return batch_; }
  const kernel::Index& first_row() const { return first_row_; }
  const kernel::Index& first_column() const { return first_column_; }

  /// The lanes that `store` takes.
  int result_lanes() const { return result_lanes_; }
  /// Runs the epilogue on a vector of sums, unless it is outside the result. `row` and `column`
  /// are within the block, and `column` is a multiple of the lanes.
  void store(const kernel::Index& row, const kernel::Index& column, kernel::Expr sums) const;
  /// Emits, ahead of `store`, the epilogue's loads that are the same for all rows of `column`.
  void start_column_loads(const kernel::Index& column) const;
  /// Stores the total of `count` copies of `partial` from `first` on, whose corner is at `row` and
  /// `column` of the block. The threads that `member` ranges over share the work.
  void store_total(const SharedBlock& partial, const kernel::Index& first, int64_t count,
                   const kernel::Index& member, const kernel::Index& row,
                   const kernel::Index& column) const;

 protected:
  kernel::Builder& builder_;
  const compiler::Fusion& fusion_;
  Extents extents_;

 private:
  Share vector_at(const kernel::Index& column) const;
  compiler::Point point_at(const kernel::Index& row, const Share& vector) const;

  int result_lanes_;
  kernel::Index thread_;
  kernel::Position batch_;
  kernel::Index first_row_;
  kernel::Index first_column_;
};

/// With the blocks of the operands, which its threads copy.
class ProductBlocks : public ResultBlock {
 public:
  ProductBlocks(kernel::Builder& builder, const compiler::Fusion& fusion,
                const FactorLayouts& layouts, int64_t threads, const Target& target);

  const SharedBlock& left() const { return left_; }
  const SharedBlock& right() const { return right_; }

  /// Runs `multiply` while `left` and `right` hold each pair of blocks, and the next pair is
  /// loading.
  void for_each_pair(const std::function<void()>& multiply) const;

 private:
  const Target& target_;
  SharedBlock left_;
  SharedBlock right_;
};

void emit_wide_product(kernel::Builder& builder, const compiler::Fusion& fusion,
                       const Target& target);
void emit_tile_product(kernel::Builder& builder, const compiler::Fusion& fusion, DType factors,
                       const Target& target);

}  // namespace adjoin::gpu
