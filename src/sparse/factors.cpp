// Eigen's matrices here are by columns, so they hold the transposes of ours.
#include "sparse/factors.hpp"

#define EIGEN_MPL2_ONLY
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/OrderingMethods>
#include <Eigen/SparseLU>
#include <charconv>
#include <string>

#include "base/fail.hpp"

namespace adjoin::sparse {
namespace {

// Eigen never checks that its indices can count a factor's entries, so they are wide.
using Matrix = Eigen::SparseMatrix<double, Eigen::ColMajor, Eigen::Index>;
using Permutation = Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, Eigen::Index>;
using Vector = Eigen::VectorXd;

constexpr int64_t kBytesPerEntry = sizeof(double) + sizeof(Matrix::StorageIndex);
/// For the offsets, permutations and trees beside the entries.
constexpr int64_t kBytesPerRow = 64;

/// Its entries are 1.
Matrix matrix_of(const Rows& pattern) {
  Matrix matrix(pattern.count(), pattern.count());
  matrix.resizeNonZeros(pattern.entries());
  std::ranges::copy(pattern.row_ptr, matrix.outerIndexPtr());
  std::ranges::copy(pattern.col_idx, matrix.innerIndexPtr());
  matrix.coeffs().setOnes();
  return matrix;
}

Matrix matrix_of(const Ordering& ordering, std::span<const double> values) {
  Matrix matrix = matrix_of(ordering.pattern);
  double* next = matrix.valuePtr();
  for (const int64_t source : ordering.sources) *next++ = values[source];
  return matrix;
}

Indices inverse_of(const Indices& permutation) {
  return group_by(permutation, std::ssize(permutation)).col_idx;
}

Indices indices_of(const Permutation& permutation) {
  return {permutation.indices().begin(), permutation.indices().end()};
}

Vector in_order(std::span<const double> original, const Indices& rows) {
  Vector ordered(std::ssize(rows));
  for (int64_t i = 0; i < ordered.size(); ++i) ordered[i] = original[rows[i]];
  return ordered;
}

void restore_order(const Vector& ordered, const Indices& rows, std::span<double> original) {
  for (int64_t i = 0; i < ordered.size(); ++i) original[rows[i]] = ordered[i];
}

/// Eigen's own NaturalOrdering would stop SparseLU from following its elimination tree.
struct AsGiven {
  void operator()(const Matrix& matrix, Permutation& order) const {
    order.setIdentity(matrix.cols());
  }
};

/// Factors (P A)ᵀ, for the permutation P of the ordering.
class LU final : public Factors {
 public:
  LU(const Ordering& ordering, std::span<const double> values)
      : rows_(ordering.rows), solver_(matrix_of(ordering, values)) {
    const std::string failure = solver_.lastErrorMessage();
    if (failure.empty()) return;
    // The message is all that tells which column had no pivot, counting from 1.
    constexpr std::string_view kLead = "ZERO COLUMN AT ";
    const std::size_t lead = failure.find(kLead);
    if (lead == std::string::npos) fail<MemoryError>("solve: the LU factors do not fit in memory");
    int64_t column = 0;
    std::from_chars(&failure[lead + kLead.size()], failure.data() + failure.size(), column);
    fail_singular(rows_by_step().at(column - 1));
  }

  void solve(std::span<double> b, bool is_transposed,
             const ParallelFor& /*parallel_for*/) const override {
    Eigen::Map<Vector> x(b.data(), std::ssize(b));
    if (is_transposed) {
      restore_order(solver_.solve(Vector(x)), rows_, b);
    } else {
      x = Vector(solver_.transpose().solve(in_order(b, rows_)));
    }
  }

  std::vector<double> pivots() const override {
    const Indices rows = rows_by_step();
    std::vector<double> pivots(rows.size());
    // The supernodes of L also hold the diagonal of U.
    const Solver::SCMatrix& supernodes = solver_.matrixL().m_mapL;
    for (int64_t step = 0; step < std::ssize(rows); ++step) {
      Solver::SCMatrix::InnerIterator entry(supernodes, step);
      while (entry.row() != step) ++entry;
      pivots[rows[step]] = std::abs(entry.value());
    }
    return pivots;
  }

  int64_t size_bytes() const override {
    return ((solver_.nnzL() + solver_.nnzU()) * kBytesPerEntry) + (solver_.rows() * kBytesPerRow);
  }

 private:
  using Solver = Eigen::SparseLU<Matrix, AsGiven>;

  Indices rows_by_step() const {
    Indices rows = inverse_of(indices_of(solver_.colsPermutation()));
    for (int64_t& row : rows) row = rows_[row];
    return rows;
  }

  const Indices& rows_;
  /// `transpose` changes nothing, but is not const.
  mutable Solver solver_;
};

}  // namespace

Indices order_for_cholesky(const Rows& pattern) {
  Permutation order;
  Eigen::AMDOrdering<Eigen::Index>()(matrix_of(pattern), order);
  return indices_of(order);
}

Ordering order_for_lu(const Rows& pattern) {
  Permutation steps;
  Eigen::COLAMDOrdering<Eigen::Index>()(matrix_of(pattern), steps);
  Ordering ordering{.rows = inverse_of(indices_of(steps))};
  for (const int64_t row : ordering.rows) {
    for (int64_t entry = pattern.row_ptr[row]; entry < pattern.row_ptr[row + 1]; ++entry) {
      ordering.pattern.col_idx.push_back(pattern.col_idx[entry]);
      ordering.sources.push_back(entry);
    }
    ordering.pattern.row_ptr.push_back(ordering.pattern.entries());
  }
  return ordering;
}

std::unique_ptr<Factors> lu(const Ordering& ordering, std::span<const double> values) {
  return std::make_unique<LU>(ordering, values);
}

void fail_singular(int64_t row) {
  fail<ArgumentError>("solve: the sparse matrix is singular: row {} has no pivot", row);
}

}  // namespace adjoin::sparse
