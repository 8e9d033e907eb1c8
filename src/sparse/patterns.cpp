#include "sparse/patterns.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.hpp"
#include "ops/wide.hpp"

namespace adjoin::sparse {
namespace {

/// Calls `visitor` with the elements of an array of indices.
template <class Visitor>
void with_indices(const Array& array, const Visitor& visitor) {
  return array.dtype() == DType::I32 ? visitor(array.span<std::int32_t>())
                                     : visitor(array.span<int64_t>());
}

/// The position of the first index outside [0, extent), or else their number.
template <class Integer>
int64_t first_outside(std::span<const Integer> indices, int64_t extent) {
  const auto last =
      static_cast<Integer>(std::min<int64_t>(extent - 1, std::numeric_limits<Integer>::max()));
  const auto is_outside = [&](Integer index) { return index < 0 || index > last; };
  // A pass with no early exit runs in vectors.
  Integer faults = 0;
  for (const Integer index : indices) faults |= static_cast<Integer>(is_outside(index));
  return faults == 0 ? std::ssize(indices)
                     : std::ranges::find_if(indices, is_outside) - indices.begin();
}

Findings examine(const Pattern& pattern, int64_t columns) {
  const int64_t rows = pattern.row_ptr.size() - 1;
  Findings found{.stray_row = rows};
  int64_t stray = 0;
  with_indices(pattern.col_idx, [&](auto indices) {
    stray = first_outside(indices, columns);
    if (stray < std::ssize(indices)) found.stray_column = indices[stray];
  });
  with_indices(pattern.row_ptr, [&](auto offsets) {
    found.first_offset = offsets.front();
    found.last_offset = offsets.back();
    found.reversed_row = std::ranges::is_sorted_until(offsets) - offsets.begin() - 1;
    if (stray == pattern.col_idx.size()) return;
    found.stray_row =
        std::ranges::count_if(offsets.subspan(1), [&](int64_t end) { return end <= stray; });
  });
  return found;
}

}  // namespace

DType index_dtype(const Shape& shape, int64_t entries) {
  const bool is_narrow =
      std::max({shape[0], shape[1], entries}) < std::numeric_limits<std::int32_t>::max();
  return is_narrow ? DType::I32 : DType::I64;
}

void require_shape(std::string_view operation, const Shape& shape) {
  const auto is_extent = [](int64_t extent) { return extent >= 0 && extent <= kLargestExtent; };
  if (shape.size() == 2 && std::ranges::all_of(shape, is_extent)) return;
  fail<ShapeError>("{}: expected the shape of a matrix, got {}", operation, to_string(shape));
}

void require_indices(std::string_view operation, const TensorType& indices) {
  if (indices.dtype != DType::I32 && indices.dtype != DType::I64) {
    fail<DTypeError>("{}: expected i32 or i64 indices, got {}", operation, to_string(indices));
  }
  if (indices.shape.size() != 1) {
    fail<ShapeError>("{}: expected a vector of indices, got {}", operation, to_string(indices));
  }
}

void require_values(std::string_view operation, const TensorType& values,
                    const TensorType& indices) {
  if (values.dtype != DType::F32 && values.dtype != DType::F64) {
    fail<DTypeError>("{}: expected f32 or f64 values, got {}", operation, to_string(values));
  }
  if (values.shape != indices.shape) {
    fail<ShapeError>("{}: expected a value for each of the indices {}, got {}", operation,
                     to_string(indices), to_string(values));
  }
}

void require_pattern_types(std::string_view operation, const TensorType& col_idx,
                           const TensorType& row_ptr, const Shape& shape) {
  require_shape(operation, shape);
  require_indices(operation, col_idx);
  require_indices(operation, row_ptr);
  if (row_ptr.shape[0] != shape[0] + 1) {
    fail<ShapeError>("{}: expected row_ptr to have one more element than the {} rows, got {}",
                     operation, shape[0], to_string(row_ptr));
  }
}

void report(const Findings& found, const Shape& shape, int64_t entries) {
  if (found.first_offset != 0) {
    fail<IndexError>("CSR: expected row 0 to start at 0 in row_ptr, got {}", found.first_offset);
  }
  if (found.reversed_row < shape[0]) {
    fail<IndexError>("CSR: row_ptr decreases, so row {} ends before it starts", found.reversed_row);
  }
  if (found.last_offset != entries) {
    fail<IndexError>("CSR: expected the last row, row {}, to end at {} in row_ptr, got {}",
                     shape[0] - 1, entries, found.last_offset);
  }
  if (found.stray_row < shape[0]) {
    fail<IndexError>("CSR: row {} has the column index {}, but the matrix has {} columns",
                     found.stray_row, found.stray_column, shape[1]);
  }
}

Rows::Rows(const Pattern& pattern)
    : col_idx(ops::widen<int64_t>(pattern.col_idx)),
      row_ptr(ops::widen<int64_t>(pattern.row_ptr)) {}

int64_t Rows::find(int64_t row, int64_t column) const {
  const auto end = col_idx.begin() + row_ptr[row + 1];
  const auto found = std::lower_bound(col_idx.begin() + row_ptr[row], end, column);
  return found != end && *found == column ? found - col_idx.begin() : kAbsent;
}

Rows checked_rows(const Pattern& pattern, const Shape& shape) {
  check_pattern(pattern.col_idx, pattern.row_ptr, shape);
  return Rows(pattern);
}

Array to_array(const Indices& indices, DType dtype) {
  Array array = Array::empty({std::ssize(indices)}, dtype);
  ops::narrow(indices, array);
  return array;
}

Rows group_by(const Indices& keys, int64_t key_count) {
  Rows groups;
  groups.row_ptr.resize(key_count + 1);
  for (const int64_t key : keys) ++groups.row_ptr[key];
  std::partial_sum(groups.row_ptr.begin(), groups.row_ptr.end(), groups.row_ptr.begin());
  // Each offset is the end of its group, and comes down to the start as the group fills.
  groups.col_idx.resize(keys.size());
  for (int64_t i = std::ssize(keys); i-- > 0;) groups.col_idx[--groups.row_ptr[keys[i]]] = i;
  return groups;
}

Indices rows_of_entries(const Rows& rows) {
  Indices owners(rows.col_idx.size());
  for (int64_t row = 0; row < rows.count(); ++row) {
    std::fill(owners.begin() + rows.row_ptr[row], owners.begin() + rows.row_ptr[row + 1], row);
  }
  return owners;
}

Transposition transposed(const Rows& rows, int64_t columns) {
  Transposition result{.pattern = group_by(rows.col_idx, columns)};
  result.sources = result.pattern.col_idx;
  const Indices owners = rows_of_entries(rows);
  for (int64_t& entry : result.pattern.col_idx) entry = owners[entry];
  return result;
}

void require_inside(const Indices& rows, const Indices& columns, const Shape& shape) {
  const int64_t stray =
      std::min(first_outside<int64_t>(rows, shape[0]), first_outside<int64_t>(columns, shape[1]));
  if (stray == std::ssize(rows)) return;
  fail<IndexError>("from_triplets: triplet {} is at row {} and column {}, outside a {} x {} matrix",
                   stray, rows[stray], columns[stray], shape[0], shape[1]);
}

Assembly assemble(const Indices& rows, const Indices& columns, const Shape& shape) {
  require_inside(rows, columns, shape);
  Rows groups = group_by(rows, shape[0]);
  Assembly result;
  Indices& starts = result.summands.row_ptr;
  starts.clear();
  const auto place = [&](int64_t triplet) { return std::pair(columns[triplet], triplet); };
  for (int64_t row = 0; row < shape[0]; ++row) {
    const auto begin = groups.col_idx.begin() + groups.row_ptr[row];
    const auto end = groups.col_idx.begin() + groups.row_ptr[row + 1];
    std::sort(begin, end, [&](int64_t a, int64_t b) { return place(a) < place(b); });
    for (auto triplet = begin; triplet != end; ++triplet) {
      if (triplet != begin && columns[triplet[0]] == columns[triplet[-1]]) continue;
      result.pattern.col_idx.push_back(columns[*triplet]);
      starts.push_back(triplet - groups.col_idx.begin());
    }
    result.pattern.row_ptr.push_back(result.pattern.entries());
  }
  starts.push_back(groups.entries());
  result.summands.col_idx = std::move(groups.col_idx);
  return result;
}

std::vector<double> sums_of(const Rows& summands, const std::vector<double>& values) {
  std::vector<double> sums(summands.count(), -0.0);
  for (int64_t row = 0; row < summands.count(); ++row) {
    for (int64_t i = summands.row_ptr[row]; i < summands.row_ptr[row + 1]; ++i) {
      sums[row] += values[summands.col_idx[i]];
    }
  }
  return sums;
}

int64_t count_products(const Rows& left, const Rows& right) {
  int64_t count = 0;
  for (const int64_t row : left.col_idx) count += right.row_ptr[row + 1] - right.row_ptr[row];
  return count;
}

Expansion expand_product(const Rows& left, const Rows& right) {
  Expansion result;
  const int64_t count = count_products(left, right);
  for (Indices* list : {&result.pattern.col_idx, &result.left, &result.right}) list->reserve(count);
  for (int64_t row = 0; row < left.count(); ++row) {
    for (int64_t a = left.row_ptr[row]; a < left.row_ptr[row + 1]; ++a) {
      const int64_t inner = left.col_idx[a];
      for (int64_t b = right.row_ptr[inner]; b < right.row_ptr[inner + 1]; ++b) {
        result.pattern.col_idx.push_back(right.col_idx[b]);
        result.left.push_back(a);
        result.right.push_back(b);
      }
    }
    result.pattern.row_ptr.push_back(result.pattern.entries());
  }
  return result;
}

void check_pattern(const Array& col_idx, const Array& row_ptr, const Shape& shape) {
  require_pattern_types("CSR", col_idx.type(), row_ptr.type(), shape);
  report(examine({col_idx, row_ptr}, shape[1]), shape, col_idx.size());
}

Pattern csr_transpose_pattern(const Array& col_idx, const Array& row_ptr, const Shape& shape) {
  const Rows rows = checked_rows({col_idx, row_ptr}, shape);
  const Rows result = transposed(rows, shape[1]).pattern;
  const DType least = index_dtype(shape, rows.entries());
  return {to_array(result.col_idx, promote(col_idx.dtype(), least)),
          to_array(result.row_ptr, promote(row_ptr.dtype(), least))};
}

}  // namespace adjoin::sparse
