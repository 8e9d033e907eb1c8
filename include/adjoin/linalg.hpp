// Dense linear algebra: see docs/linalg.md. Matrices are in the last two axes, and the axes before
// them are a batch, which broadcasts. Solves and factorisations take f32 and f64, and convert
// integers to floats. They throw no error about a matrix's values: failure shows as NaN or
// infinity.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "adjoin/export.hpp"
#include "adjoin/ops.hpp"

namespace adjoin::linalg {

enum class Triangle : std::uint8_t { Lower, Upper };

// Solves. `b` is a vector if it has one axis, and otherwise a batch of matrices.

/// x with a x = b, by LU with partial pivoting.
ADJOIN_API Value solve(const Value& a, const Value& b);
ADJOIN_API Value inv(const Value& a);

struct TriangularOptions {
  /// The part of `a` that is read.
  Triangle triangle = Triangle::Upper;
  /// Solves with the transpose of that part.
  bool is_transposed = false;
  /// Takes the diagonal to be ones, without reading it.
  bool has_unit_diagonal = false;
};

ADJOIN_API Value solve_triangular(const Value& a, const Value& b,
                                  const TriangularOptions& options = {});

// Factorisations of an [m, n] matrix, with k = min(m, n)

/// The factor of (a + aᵀ) / 2 = L Lᵀ = Uᵀ U. All NaN unless that is positive definite.
ADJOIN_API Value cholesky(const Value& a, Triangle triangle = Triangle::Lower);

/// a = p l u.
struct Lu {
  Value p;  ///< [m, m], a permutation matrix.
  Value l;  ///< [m, k], lower triangular with a unit diagonal.
  Value u;  ///< [k, n], upper triangular.
  /// i32 [m]: for each row of a, its row of l u.
  Value indices;
};

ADJOIN_API Lu lu(const Value& a);

/// Whether orthonormal factors have the k vectors that the product needs, or are square.
enum class Basis : std::uint8_t { Reduced, Complete };

struct Qr {
  Value q;
  Value r;
};

ADJOIN_API Qr qr(const Value& a, Basis basis = Basis::Reduced);

struct Eigh {
  Value eigenvalues;   ///< Ascending.
  Value eigenvectors;  ///< In columns.
};

/// Of the symmetric matrix that `triangle` of `a` gives, or without one of (a + aᵀ) / 2.
ADJOIN_API Eigh eigh(const Value& a, std::optional<Triangle> triangle = std::nullopt);
ADJOIN_API Value eigvalsh(const Value& a, std::optional<Triangle> triangle = std::nullopt);

/// a = u diag(s) vh.
struct Svd {
  Value u;
  Value s;  ///< Descending.
  Value vh;
};

ADJOIN_API Svd svd(const Value& a, Basis basis = Basis::Complete);
ADJOIN_API Value svdvals(const Value& a);

// Matrices of any rank. Singular values up to `rtol` times the largest count as 0. By default it
// is max(m, n) times the dtype's epsilon.

ADJOIN_API Value matrix_rank(const Value& a, std::optional<double> rtol = std::nullopt);
ADJOIN_API Value pinv(const Value& a, std::optional<double> rtol = std::nullopt);

struct LeastSquares {
  /// The shortest x that minimises ‖a x - b‖, for each column of b.
  Value solution;
  /// ‖a x - b‖² for each column of b.
  Value residuals;
  Value rank;
  Value singular_values;
};

ADJOIN_API LeastSquares lstsq(const Value& a, const Value& b,
                              std::optional<double> rtol = std::nullopt);

// Functions of a square matrix

/// Its first and second derivatives hold at singular matrices too.
ADJOIN_API Value det(const Value& a);

struct Slogdet {
  Value sign;       ///< 0 for a singular matrix.
  Value logabsdet;  ///< Minus infinity for one.
};

ADJOIN_API Slogdet slogdet(const Value& a);
/// The matrix exponential.
ADJOIN_API Value expm(const Value& a);
/// Integers stay integers unless `exponent` is negative.
ADJOIN_API Value matrix_power(const Value& a, std::int64_t exponent);

// Norms, with NumPy's orders. Each has a derivative of 0 where it is 0.

/// `order` is any number, or an infinity.
ADJOIN_API Value vector_norm(const Value& x, double order = 2, const ReduceOptions& options = {});

enum class MatrixNorm : std::uint8_t { Frobenius, Nuclear };
/// A number is 1, 2 or infinity, or the negative of one.
using NormOrder = std::variant<MatrixNorm, double>;

ADJOIN_API Value matrix_norm(const Value& a, NormOrder order = MatrixNorm::Frobenius,
                             bool keepdims = false);
/// A vector norm over one axis, or a matrix norm over two. Without an order, the root of the sum
/// of squares over any axes.
ADJOIN_API Value norm(const Value& x, std::optional<NormOrder> order = std::nullopt,
                      const ReduceOptions& options = {});

// Products and diagonals, of any numbers

/// NumPy's Kronecker product, which is over all axes.
ADJOIN_API Value kron(const Value& a, const Value& b);
/// Of two vectors.
ADJOIN_API Value outer(const Value& a, const Value& b);
/// Of the vectors of three elements along `axis`. The other axes broadcast.
ADJOIN_API Value cross(const Value& a, const Value& b, std::int64_t axis = -1);
/// The diagonal that lies `offset` columns to the right of the main one.
ADJOIN_API Value diagonal(const Value& a, std::int64_t offset = 0);
/// The `sum` of that diagonal.
ADJOIN_API Value trace(const Value& a, std::int64_t offset = 0);

/// Names a LAPACK library to try before the system's. It has no effect once one has been opened,
/// or if `ADJOIN_LAPACK` is set.
ADJOIN_API void prefer_lapack(std::string path);

}  // namespace adjoin::linalg
