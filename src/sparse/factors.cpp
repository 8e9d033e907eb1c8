// Eigen's matrices here are by columns, so they hold the transposes of ours.
#include "sparse/factors.hpp"

#define EIGEN_MPL2_ONLY
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/OrderingMethods>
#include <Eigen/SparseCholesky>
#include <Eigen/SparseLU>
#include <charconv>
#include <limits>
#include <optional>
#include <string>

#include "base/fail.hpp"

namespace adjoin::sparse {
namespace {

// Eigen never checks that its indices can count a factor's entries. Narrow ones are much faster,
// but only a Cholesky factor's size is known beforehand.
using Matrix = Eigen::SparseMatrix<double, Eigen::ColMajor, Eigen::Index>;
using NarrowMatrix = Eigen::SparseMatrix<double, Eigen::ColMajor, std::int32_t>;
using Permutation = Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, Eigen::Index>;
using Vector = Eigen::VectorXd;

template <class Stored>
constexpr int64_t kBytesPerEntry = sizeof(double) + sizeof(typename Stored::StorageIndex);
/// For the offsets, permutations and trees beside the entries.
constexpr int64_t kBytesPerRow = 64;

/// Its entries are 1.
template <class Stored>
Stored matrix_of(const Rows& pattern) {
  Stored matrix(pattern.count(), pattern.count());
  matrix.resizeNonZeros(pattern.entries());
  std::ranges::copy(pattern.row_ptr, matrix.outerIndexPtr());
  std::ranges::copy(pattern.col_idx, matrix.innerIndexPtr());
  matrix.coeffs().setOnes();
  return matrix;
}

template <class Stored>
Stored matrix_of(const Ordering& ordering, std::span<const double> values) {
  Stored matrix = matrix_of<Stored>(ordering.pattern);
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

/// Factors a triangle as it is, where the public functions would order and copy it first.
struct OrderedLLT : Eigen::SimplicialLLT<NarrowMatrix, Eigen::Upper> {
  explicit OrderedLLT(const NarrowMatrix& triangle) {
    analyzePattern_preordered(triangle, /*doLDLT=*/false);
    factorize_preordered</*DoLDLT=*/false>(triangle);
  }
};

/// A row of the factor has the columns on the paths up the elimination tree from those of `lower`.
void require_narrow_factor(const Rows& lower) {
  constexpr int64_t kMostEntries = std::numeric_limits<NarrowMatrix::StorageIndex>::max();
  Indices parents(lower.count(), -1);
  Indices last_rows(lower.count());
  int64_t entries = lower.count();
  for (int64_t row = 0; row < lower.count() && entries <= kMostEntries; ++row) {
    last_rows[row] = row;
    for (int64_t entry = lower.row_ptr[row]; entry < lower.row_ptr[row + 1]; ++entry) {
      for (int64_t at = lower.col_idx[entry]; last_rows[at] != row; at = parents[at]) {
        if (parents[at] < 0) parents[at] = row;
        last_rows[at] = row;
        ++entries;
      }
    }
  }
  if (entries <= kMostEntries) return;
  fail<MemoryError>("solve: the Cholesky factor would have more than {} entries; use pcg",
                    kMostEntries);
}

class Cholesky final : public Factors {
 public:
  Cholesky(const Ordering& ordering, std::span<const double> values)
      : rows_(ordering.rows), solver_(matrix_of<NarrowMatrix>(ordering, values)) {}

  bool is_complete() const { return solver_.info() == Eigen::Success; }

  void solve(std::span<double> b, bool /*is_transposed*/) const override {
    restore_order(solver_.solve(in_order(b, rows_)), rows_, b);
  }

  std::vector<double> pivots() const override {
    const NarrowMatrix& lower = solver_.matrixL().nestedExpression();
    std::vector<double> pivots(rows_.size());
    for (std::size_t i = 0; i < pivots.size(); ++i) {
      const double root = lower.valuePtr()[lower.outerIndexPtr()[i]];
      pivots[rows_[i]] = root * root;
    }
    return pivots;
  }

  int64_t size_bytes() const override {
    return (solver_.matrixL().nestedExpression().nonZeros() *
            kBytesPerEntry<NarrowMatrix>)+(solver_.rows() * kBytesPerRow);
  }

 private:
  const Indices& rows_;
  OrderedLLT solver_;
};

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
      : rows_(ordering.rows), solver_(matrix_of<Matrix>(ordering, values)) {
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

  void solve(std::span<double> b, bool is_transposed) const override {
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
    return ((solver_.nnzL() + solver_.nnzU()) * kBytesPerEntry<Matrix>)+(solver_.rows() *
                                                                         kBytesPerRow);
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

/// The rows of `pattern` in the order of `rows`, with the entries that `place` gives a column.
template <class Place>
Ordering reordered(const Rows& pattern, Indices rows, const Place& place) {
  Ordering ordering{.rows = std::move(rows)};
  std::vector<std::pair<int64_t, int64_t>> entries;
  for (const int64_t row : ordering.rows) {
    entries.clear();
    for (int64_t entry = pattern.row_ptr[row]; entry < pattern.row_ptr[row + 1]; ++entry) {
      if (const std::optional<int64_t> column = place(row, pattern.col_idx[entry])) {
        entries.emplace_back(*column, entry);
      }
    }
    std::ranges::sort(entries);
    for (const auto& [column, entry] : entries) {
      ordering.pattern.col_idx.push_back(column);
      ordering.sources.push_back(entry);
    }
    ordering.pattern.row_ptr.push_back(ordering.pattern.entries());
  }
  return ordering;
}

}  // namespace

Ordering order_for_cholesky(const Rows& pattern) {
  Permutation order;
  Eigen::AMDOrdering<Eigen::Index>()(matrix_of<Matrix>(pattern), order);
  const Indices steps = inverse_of(indices_of(order));
  Ordering ordering = reordered(pattern, indices_of(order), [&](int64_t row, int64_t column) {
    return steps[column] <= steps[row] ? std::optional(steps[column]) : std::nullopt;
  });
  require_narrow_factor(ordering.pattern);
  return ordering;
}

Ordering order_for_lu(const Rows& pattern) {
  Permutation steps;
  Eigen::COLAMDOrdering<Eigen::Index>()(matrix_of<Matrix>(pattern), steps);
  return reordered(pattern, inverse_of(indices_of(steps)),
                   [](int64_t /*row*/, int64_t column) { return std::optional(column); });
}

std::unique_ptr<Factors> cholesky(const Ordering& ordering, std::span<const double> values) {
  auto factors = std::make_unique<Cholesky>(ordering, values);
  return factors->is_complete() ? std::move(factors) : nullptr;
}

std::unique_ptr<Factors> lu(const Ordering& ordering, std::span<const double> values) {
  return std::make_unique<LU>(ordering, values);
}

void fail_singular(int64_t row) {
  fail<ArgumentError>("solve: the sparse matrix is singular: row {} has no pivot", row);
}

}  // namespace adjoin::sparse
