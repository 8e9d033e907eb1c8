// Sparse matrices in compressed rows, with their products and direct solves: see docs/sparse.md.
#pragma once

#include <cstdint>
#include <optional>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::sparse {

/// Where the entries of a matrix are, on the host.
struct Pattern {
  Array col_idx;
  Array row_ptr;
};

/// A sparse matrix on the host.
struct HostCSR {
  Array values;
  Array col_idx;
  Array row_ptr;
  Shape shape;
};

/// A sparse matrix of graph values. Row i has the entries from `row_ptr[i]` up to `row_ptr[i + 1]`,
/// in any order, and repeated entries add. Values are f32 or f64, and indices i32 or i64.
/// A run that uses a malformed pattern throws IndexError, which names the row.
class ADJOIN_API CSR {
 public:
  /// Throws ShapeError or DTypeError unless the three vectors fit a matrix of `shape`.
  CSR(const Value& values, const Value& col_idx, const Value& row_ptr, Shape shape);
  /// A matrix of constants of `graph`.
  CSR(Graph graph, const HostCSR& matrix);

  const Value& values() const { return values_; }
  const Value& col_idx() const { return col_idx_; }
  const Value& row_ptr() const { return row_ptr_; }
  const Shape& shape() const { return shape_; }
  std::int64_t rows() const { return shape_[0]; }
  std::int64_t columns() const { return shape_[1]; }
  /// The number of stored entries.
  std::int64_t nnz() const { return values_.size(); }
  DType dtype() const { return values_.dtype(); }

  /// A matrix with the same pattern.
  CSR with_values(const Value& values) const;

 private:
  Value values_;
  Value col_idx_;
  Value row_ptr_;
  Shape shape_;
};

/// Throws now what a run would for this pattern, which is on the host.
ADJOIN_API void check_pattern(const Array& col_idx, const Array& row_ptr, const Shape& shape);

// Products

/// `x` is a vector or a matrix.
ADJOIN_API Value matmul(const CSR& a, const Value& x);
ADJOIN_API Value matmul(const Value& x, const CSR& a);
/// If both patterns are constants, the result has each of its entries once, in order. Otherwise
/// `size` must be given: the result has that many entries, one for each product of two entries and
/// then zeros, and a run throws IndexError if there are more products.
ADJOIN_API CSR matmul(const CSR& a, const CSR& b, std::optional<std::int64_t> size = std::nullopt);

// Structure

/// The transposed matrix. Its rows are in order, and it keeps repeated entries apart.
ADJOIN_API CSR transpose(const CSR& a);
/// The pattern of that matrix, computed now from host arrays, in their dtypes.
ADJOIN_API Pattern csr_transpose_pattern(const Array& col_idx, const Array& row_ptr,
                                         const Shape& shape);
/// The values of that matrix. A run throws IndexError unless the two vectors are its pattern.
ADJOIN_API Value transpose_values(const CSR& a, const Value& col_idx_t, const Value& row_ptr_t);

/// The matrix with `values[i]` at (`rows[i]`, `columns[i]`). If those two are constants, the result
/// has each of its entries once, in order. Otherwise it has an entry for each triplet.
ADJOIN_API CSR from_triplets(const Value& values, const Value& rows, const Value& columns,
                             const Shape& shape);

ADJOIN_API Value diagonal(const CSR& a);
ADJOIN_API Value to_dense(const CSR& a);

// Direct solves. They run on the host, from any device.

/// The Cholesky or LU factors of a square matrix. Derivatives of its solves reuse them.
class ADJOIN_API Factorization {
 public:
  /// `factors` is the `factors()` of a factorisation of the same matrix, perhaps from another run.
  Factorization(CSR matrix, Value factors);

  const CSR& matrix() const { return matrix_; }
  /// An opaque value. An output or a parameter that holds it keeps the factors alive.
  const Value& factors() const { return factors_; }

  /// The x for which A x = b, or Aᵀ x = b. `b` is a vector or a matrix.
  Value solve(const Value& b) const;
  Value solve_transposed(const Value& b) const;

 private:
  CSR matrix_;
  Value factors_;
};

/// A run throws ArgumentError, which names a row, if the matrix is singular.
ADJOIN_API Factorization factorize(const CSR& a);
ADJOIN_API Value solve(const CSR& a, const Value& b);

/// What direct solves have done in this process.
struct DirectSolveCounts {
  std::int64_t orderings = 0;
  std::int64_t cholesky_factorizations = 0;
  std::int64_t lu_factorizations = 0;
  /// The factors that are in memory now.
  std::int64_t live_factors = 0;
};

ADJOIN_API DirectSolveCounts direct_solve_counts();

}  // namespace adjoin::sparse
