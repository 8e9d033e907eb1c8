#include "sparse/iterative/incomplete.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.hpp"

namespace adjoin::sparse {
namespace {

/// Has each entry once, and its rows are in order.
struct Matrix {
  Rows pattern;
  std::vector<double> values;

  int64_t begin(int64_t row) const { return pattern.row_ptr[row]; }
  int64_t end(int64_t row) const { return pattern.row_ptr[row + 1]; }
};

Matrix canonical(const Rows& pattern, const std::vector<double>& values) {
  const int64_t size = pattern.count();
  Assembly assembly = assemble(rows_of_entries(pattern), pattern.col_idx, {size, size});
  return {std::move(assembly.pattern), sums_of(assembly.summands, values)};
}

/// In a symmetric matrix an entry without a mirror image is 0, and so is left out.
Matrix mirrored(const Matrix& matrix) {
  Matrix result;
  for (int64_t row = 0; row < matrix.pattern.count(); ++row) {
    for (int64_t entry = matrix.begin(row); entry < matrix.end(row); ++entry) {
      const int64_t column = matrix.pattern.col_idx[entry];
      // NOLINTNEXTLINE(*-suspicious-call-argument)
      const int64_t image = matrix.pattern.find(column, row);
      if (image == Rows::kAbsent) continue;
      result.pattern.col_idx.push_back(column);
      result.values.push_back(matrix.values[column < row ? entry : image]);
    }
    result.pattern.row_ptr.push_back(result.pattern.entries());
  }
  return result;
}

/// Replaces the matrix by L, whose diagonal is 1, and U. Returns where each row's pivot is. On a
/// symmetric matrix U is D Lᵀ, so this is IC(0) too, without its square roots.
Indices eliminate(std::string_view operation, Matrix& matrix, bool is_cholesky) {
  const Indices& columns = matrix.pattern.col_idx;
  std::vector<double>& values = matrix.values;
  Indices pivots;
  // For each column, its latest entry so far.
  Indices places(matrix.pattern.count(), -1);
  for (int64_t row = 0; row < matrix.pattern.count(); ++row) {
    const int64_t first = matrix.begin(row);
    for (int64_t entry = first; entry < matrix.end(row); ++entry) places[columns[entry]] = entry;
    for (int64_t entry = first; entry < matrix.end(row) && columns[entry] < row; ++entry) {
      const int64_t above = columns[entry];
      values[entry] /= values[pivots[above]];
      for (int64_t other = pivots[above] + 1; other < matrix.end(above); ++other) {
        const int64_t place = places[columns[other]];
        if (place >= first) values[place] -= values[entry] * values[other];
      }
    }
    const double pivot = places[row] >= first ? values[places[row]] : 0;
    if (!std::isfinite(pivot) || (is_cholesky ? pivot <= 0 : pivot == 0)) {
      fail<ArgumentError>("{}: {} pivot, but that of row {} is {}", operation,
                          is_cholesky ? "IC(0) needs a positive" : "ILU(0) needs a nonzero", row,
                          pivot);
    }
    pivots.push_back(places[row]);
  }
  return pivots;
}

void append_factor(IncompleteFactors& factors, const Matrix& matrix, const Indices& pivots,
                   bool is_upper) {
  const int64_t size = matrix.pattern.count();
  const Indices& columns = matrix.pattern.col_idx;
  const auto entries_of = [&](int64_t row) {
    return is_upper ? std::pair(pivots[row] + 1, matrix.end(row))
                    : std::pair(matrix.begin(row), pivots[row]);
  };
  Indices depths(size);
  for (int64_t done = 0; done < size; ++done) {
    const int64_t row = is_upper ? size - 1 - done : done;
    for (auto [entry, end] = entries_of(row); entry < end; ++entry) {
      depths[row] = std::max(depths[row], depths[columns[entry]] + 1);
    }
  }

  const Rows levels = group_by(depths, std::ranges::max(depths) + 1);
  for (int64_t level = 0; level < levels.count(); ++level) {
    factors.levels.push_back(std::ssize(factors.rows) + levels.row_ptr[level]);
  }
  factors.level_bounds.push_back(std::ssize(factors.levels));
  for (const int64_t row : levels.col_idx) {
    const double scale = is_upper ? 1 / matrix.values[pivots[row]] : 1;
    for (auto [entry, end] = entries_of(row); entry < end; ++entry) {
      factors.columns.push_back(columns[entry]);
      factors.weights.push_back(-scale * matrix.values[entry]);
    }
    factors.rows.push_back(row);
    factors.scales.push_back(scale);
    factors.starts.push_back(std::ssize(factors.columns));
  }
}

}  // namespace

IncompleteFactors factor_incompletely(std::string_view operation, const Rows& pattern,
                                      const std::vector<double>& values, bool is_cholesky) {
  Matrix matrix = canonical(pattern, values);
  if (is_cholesky) matrix = mirrored(matrix);
  const Indices pivots = eliminate(operation, matrix, is_cholesky);
  IncompleteFactors factors;
  for (const bool is_upper : {false, true}) append_factor(factors, matrix, pivots, is_upper);
  factors.levels.push_back(std::ssize(factors.rows));
  return factors;
}

}  // namespace adjoin::sparse
