// Copying blocks of an anchor's operands to shared memory, where a whole workgroup reads them.
#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "kernel/tiles.hpp"

namespace adjoin::gpu {

/// What arithmetic on a float dtype is done in.
inline DType arithmetic_dtype(DType dtype) { return dtype == DType::F64 ? dtype : DType::F32; }

/// `x` as another float dtype, rounded to nearest.
kernel::Expr converted(kernel::Expr x, DType dtype);

/// The view with its last two axes swapped.
compiler::StridedView transposed(compiler::StridedView view);

/// Whether the view's matrices lie in memory by columns.
bool is_column_major(const compiler::StridedView& view);

/// Nothing unless the view's rows or columns are contiguous, and its matrices evenly spaced.
std::optional<kernel::Matrices> as_matrices(const compiler::StridedView& view);

/// How a block of a matrix lies in shared memory: as lines, which are its rows or its columns.
struct BlockLayout {
  DType dtype = DType::F32;
  int64_t rows = 1;
  int64_t columns = 1;
  bool is_column_major = false;
  /// Lines are an odd multiple of this apart, so that neighbours start in different banks.
  int64_t pitch_unit_bytes = 16;

  int64_t pitch() const;
  int64_t elements() const { return (is_column_major ? columns : rows) * pitch(); }
  int64_t bytes() const { return elements() * size_bytes(dtype); }
};

/// For tiles of sums, of which a subgroup stores 32 bytes to each row at once.
inline BlockLayout sums_layout(int64_t rows, int64_t columns) {
  return {DType::F32, rows, columns, false, 32};
}

/// A block in shared memory, or several copies of one.
class SharedBlock {
 public:
  SharedBlock(kernel::Builder& builder, const BlockLayout& layout, int64_t copies = 1);

  const BlockLayout& layout() const { return layout_; }
  int buffer() const { return buffer_; }
  kernel::Expr load(const kernel::Index& row, const kernel::Index& column,
                    const kernel::Index& copy = 0) const;
  /// Converts `value` to the block's dtype.
  void store(const kernel::Index& row, const kernel::Index& column, kernel::Expr value,
             const kernel::Index& copy = 0) const;
  /// The left or right factor of `shape` that starts at this element.
  kernel::Expr load_tile(kernel::Tile::Role role, TileShape shape, const kernel::Index& row,
                         const kernel::Index& column) const;
  /// The block must lie by rows.
  void store_tile(const kernel::Index& row, const kernel::Index& column, kernel::Expr sum,
                  const kernel::Index& copy = 0) const;

 private:
  kernel::Index at(const kernel::Index& row, const kernel::Index& column,
                   const kernel::Index& copy) const;

  kernel::Builder* builder_;
  BlockLayout layout_;
  int buffer_;
};

/// A tile of sums that are all 0.
kernel::Expr zero_tile(kernel::Builder& builder, TileShape shape);

/// Which axes of a matrix a product sums over. Past their ends a block must hold zeros. Past the
/// end of another axis it repeats the last line, which is cheaper.
enum class Summed : std::uint8_t { Rows, Columns };

/// One matrix of an operand.
struct Source {
  const compiler::StridedView* view = nullptr;
  /// Its position along all but the last two axes.
  kernel::Position batch;
  Summed summed = Summed::Columns;
};

/// One thread's part of a block on its way to shared memory. Making it starts the loads, so work
/// that is emitted before `finish` hides their latency.
class Transfer {
 public:
  /// The block's corner is at multiples of its extents. `thread` ranges over the whole workgroup.
  Transfer(kernel::Builder& builder, const Source& source, const kernel::Index& first_row,
           const kernel::Index& first_column, const SharedBlock& block, const kernel::Index& thread,
           const Target& target);
  /// Likewise for the right operand of a compiler::kPanelDot, which it decodes.
  Transfer(kernel::Builder& builder, const compiler::Fusion& product,
           const kernel::Index& first_row, const kernel::Index& first_column,
           const SharedBlock& block, const kernel::Index& thread, const Target& target);

  void finish() const;

 private:
  struct Piece {
    kernel::Index row;
    kernel::Index column;
    kernel::Expr value;
    kernel::Expr is_in_matrix;
    kernel::Expr is_in_block;
  };

  const SharedBlock* block_;
  std::vector<Piece> pieces_;
};

}  // namespace adjoin::gpu
