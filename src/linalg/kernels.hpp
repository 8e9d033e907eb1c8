// The six routines that all of dense linear algebra is made of, for LAPACK and for cuSOLVER.
//
// Operands are batches of row-major f32 or f64 matrices, none of them empty. With a [m, n] and
// k = min(m, n):
//
//   lu          a -> L and U in one matrix; i32 rows [m], with a[rows] = L U; the inverse of that
//               permutation; its i32 sign
//   triangular  a, b -> x. The attributes are `is_lower`, `is_transposed` and `has_unit_diagonal`.
//   cholesky    symmetric a -> L
//   qr          a -> R [k, n], Q [m, k or m]
//   eigh        symmetric a -> w, and then perhaps V
//   svd         a -> s, and then perhaps U [m, k or m] and Vᵀ [k or n, n]
//
// A factorisation never shows its library an infinity or a NaN, on which some routines would not
// return. The factors of such a matrix are all NaN, as are those of one on which the routine fails.
#pragma once

#include <algorithm>
#include <cstdint>

#include "adjoin/extension.hpp"

namespace adjoin::linalg {

using std::int64_t;

/// The extents of a batch of matrices.
struct Extents {
  explicit Extents(const Array& matrices)
      : rows(matrices.shape().rbegin()[1]),
        columns(matrices.shape().back()),
        count(matrices.size() / size()) {}

  int64_t size() const { return rows * columns; }
  int64_t shorter() const { return std::min(rows, columns); }

  int64_t rows;
  int64_t columns;
  int64_t count;
};

/// The first element of item `index`, in a batch whose items have `size` elements.
template <class T>
T* item_of(const Array& batch, int64_t index = 0, int64_t size = 0) {
  return static_cast<T*>(batch.data()) + (index * size);
}

enum class Routine : std::uint8_t { Lu, Triangular, Cholesky, Qr, Eigh, Svd };

void run_on_cpu(Routine routine, const CpuCall& call);
void run_on_cuda(Routine routine, const CudaCall& call);

}  // namespace adjoin::linalg
