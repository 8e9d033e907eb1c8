// The linear operations that sparse arithmetic is made of. The derivatives of each are the
// others, so every order takes time and memory in proportion to the entries, and none scatters.
#pragma once

#include <string_view>

#include "sparse/pattern_ops.hpp"

namespace adjoin::sparse {

/// `values` [batch, entries] and `x` [batch, columns, width] to [batch, rows, width].
Value multiply_rows(const Structure& structure, const Value& values, const Value& x);

/// The same with the transposed matrix.
Value multiply_transposed(const Structure& structure, const Value& values, const Value& x);

/// The sum of each row's entries on the diagonal: `values` [batch, entries] to [batch, rows, 1].
Value diagonal_entries(const Structure& structure, const Value& values);

/// The entries of left · rightᵀ that are in the pattern: `left` [batch, rows, width] and `right`
/// [batch, columns, width] to [batch, entries].
Value sample_entries(const Structure& structure, const Value& left, const Value& right);

/// The row of each entry: [patterns, entries].
Value rows_of_entries(const Structure& structure);

/// `values` [batch, count] at `indices` [patterns, entries], which are in range.
Value take_entries(const Value& values, const Value& indices);

/// A vector or a matrix with `rows` rows, as [1, rows, width] in its common dtype with `a`.
Value as_block(std::string_view operation, const CSR& a, const Value& x, int64_t rows);

/// The batch rule of an operation with one result, whose first two operands are a pattern.
std::vector<Value> batch_rows(const CustomCall& call, const std::vector<bool>& is_batched);

/// As `batch_rows`, for one that acts on each column of its last operand, [batch, rows,
/// width]. If only that is batched, the batch becomes further columns.
std::vector<Value> batch_columns(const CustomCall& call, const std::vector<bool>& is_batched);

}  // namespace adjoin::sparse
