// Work on sparse patterns in host memory.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "adjoin/sparse.hpp"

namespace adjoin::sparse {

using std::int64_t;
using Indices = std::vector<int64_t>;

/// The most rows or columns that a matrix may have.
inline constexpr int64_t kLargestExtent = int64_t{1} << 48;

/// The narrowest dtype for the indices of a matrix, and of its transpose.
DType index_dtype(const Shape& shape, int64_t entries);

// Each throws ShapeError or DTypeError.
void require_shape(std::string_view operation, const Shape& shape);
void require_indices(std::string_view operation, const TensorType& indices);
void require_values(std::string_view operation, const TensorType& values,
                    const TensorType& indices);
void require_pattern_types(std::string_view operation, const TensorType& col_idx,
                           const TensorType& row_ptr, const Shape& shape);

/// What a check of a pattern finds, on whichever device it runs.
struct Findings {
  int64_t first_offset = 0;
  int64_t last_offset = 0;
  /// The first row that ends before it starts, or else the number of rows.
  int64_t reversed_row = 0;
  /// The first row with a column out of range, or else the number of rows; and that column.
  int64_t stray_row = 0;
  int64_t stray_column = 0;
};

/// Throws IndexError, naming the row, if a fault was found.
void report(const Findings& found, const Shape& shape, int64_t entries);

/// A pattern that has been checked, with wide indices.
struct Rows {
  static constexpr int64_t kAbsent = -1;

  Rows() = default;
  explicit Rows(const Pattern& pattern);

  int64_t count() const { return std::ssize(row_ptr) - 1; }
  int64_t entries() const { return std::ssize(col_idx); }
  /// The entry at that place, or `kAbsent`. The row must be in order.
  int64_t find(int64_t row, int64_t column) const;
  bool operator==(const Rows&) const = default;

  Indices col_idx;
  Indices row_ptr = {0};
};

/// Checks `pattern` first.
Rows checked_rows(const Pattern& pattern, const Shape& shape);

Array to_array(const Indices& indices, DType dtype);

/// Row i of the result lists, in order, the positions of the keys that equal i.
Rows group_by(const Indices& keys, int64_t key_count);

/// The row of each entry.
Indices rows_of_entries(const Rows& rows);

struct Transposition {
  Rows pattern;
  /// For each entry of `pattern`, the entry of the original.
  Indices sources;
};

Transposition transposed(const Rows& rows, int64_t columns);

struct Assembly {
  /// Has each entry once, and its rows are in order.
  Rows pattern;
  /// Has a row for each entry of `pattern`, which lists the triplets that add up to it.
  Rows summands;
};

/// Throws IndexError for a triplet outside the matrix.
Assembly assemble(const Indices& rows, const Indices& columns, const Shape& shape);
void require_inside(const Indices& rows, const Indices& columns, const Shape& shape);

/// For each row of `summands`, the sum of the values that it lists.
std::vector<double> sums_of(const Rows& summands, const std::vector<double>& values);

/// The product of two sparse matrices, with an entry for each product of two entries.
struct Expansion {
  Rows pattern;
  /// For each entry of `pattern`, its two factors.
  Indices left;
  Indices right;
};

int64_t count_products(const Rows& left, const Rows& right);
Expansion expand_product(const Rows& left, const Rows& right);

}  // namespace adjoin::sparse
