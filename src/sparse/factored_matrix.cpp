#include "sparse/factored_matrix.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <list>
#include <mutex>
#include <string_view>

#include "base/array_bytes.hpp"
#include "base/float_limits.hpp"
#include "base/fork.hpp"
#include "ir/hash.hpp"
#include "ops/wide.hpp"

namespace adjoin::sparse {
namespace {

using Reals = std::vector<double>;
using Entries = std::span<const double>;

/// The analyses of the patterns that were used last are kept, up to both bounds, and always one.
constexpr std::size_t kMostAnalyses = 16;
constexpr int64_t kMostAnalyzedEntries = int64_t{1} << 23;

std::atomic<int64_t> ordering_count = 0;
std::atomic<int64_t> cholesky_count = 0;
std::atomic<int64_t> lu_count = 0;
std::atomic<int64_t> live_count = 0;

bool are_same(const Array& a, const Array& b) {
  return a.type() == b.type() && bytes_of(a) == bytes_of(b);
}

Array copy_of(const Array& array) {
  return Array::copy(array.type(), std::as_bytes(std::span(bytes_of(array))));
}

/// Whether each row has each of its columns once, and in order.
bool is_assembled(const Rows& rows) {
  for (int64_t row = 0; row < rows.count(); ++row) {
    for (int64_t entry = rows.row_ptr[row] + 1; entry < rows.row_ptr[row + 1]; ++entry) {
      if (rows.col_idx[entry - 1] >= rows.col_idx[entry]) return false;
    }
  }
  return true;
}

Supernodes supernodes_of(const Rows& pattern) { return {pattern, order_for_cholesky(pattern)}; }

}  // namespace

/// What a pattern alone decides.
class Analysis {
 public:
  explicit Analysis(const Pattern& pattern)
      : given_{copy_of(pattern.col_idx), copy_of(pattern.row_ptr)} {
    Rows rows(pattern);
    assembly_ = is_assembled(rows)
                    ? Assembly{.pattern = std::move(rows)}
                    : assemble(rows_of_entries(rows), rows.col_idx, {rows.count(), rows.count()});
    const Rows& merged = assembly_.pattern;
    diagonal_.reserve(merged.count());
    mirrors_.reserve(merged.entries());
    for (int64_t row = 0; row < merged.count(); ++row) {
      diagonal_.push_back(merged.find(row, row));
      for (int64_t entry = merged.row_ptr[row]; entry < merged.row_ptr[row + 1]; ++entry) {
        mirrors_.push_back(merged.find(merged.col_idx[entry], row));
      }
    }
  }

  /// The kept one, or else a new one.
  static std::shared_ptr<const Analysis> of(const Pattern& pattern);

  bool is_of(const Pattern& pattern) const {
    return are_same(given_.row_ptr, pattern.row_ptr) && are_same(given_.col_idx, pattern.col_idx);
  }

  /// Has each entry once, and its rows are in order.
  const Rows& pattern() const { return assembly_.pattern; }

  /// The values for `pattern()`.
  Array merged(const Array& values) const {
    const bool has_sums = assembly_.summands.count() > 0;
    if (!has_sums && values.dtype() == DType::F64) return values;
    const Reals wide = ops::widen<double>(values);
    return {{pattern().entries()}, has_sums ? sums_of(assembly_.summands, wide) : wide};
  }

  /// Whether the diagonal is positive, and the matrix symmetric but for rounding at `epsilon`.
  bool may_be_definite(Entries values, double epsilon) const {
    const auto at = [&](int64_t entry) { return entry == Rows::kAbsent ? 0 : values[entry]; };
    for (std::size_t entry = 0; entry < values.size(); ++entry) {
      const double value = values[entry];
      if (std::abs(value - at(mirrors_[entry])) > 4 * epsilon * std::abs(value)) return false;
    }
    return std::ranges::all_of(diagonal_, [&](int64_t entry) { return at(entry) > 0; });
  }

  const Supernodes& for_cholesky() const { return once(for_cholesky_, supernodes_of); }
  const Ordering& for_lu() const { return once(for_lu_, order_for_lu); }

 private:
  template <class Order>
  struct Lazy {
    std::once_flag flag;
    Order ordering;
  };

  template <class Order>
  const Order& once(Lazy<Order>& lazy, Order (*order)(const Rows&)) const {
    std::call_once(lazy.flag, [&] {
      lazy.ordering = order(pattern());
      ++ordering_count;
    });
    return lazy.ordering;
  }

  Pattern given_;
  /// Has no summands if the given pattern is its pattern.
  Assembly assembly_;
  /// The entry on the diagonal of each row, and the one opposite each entry.
  Indices diagonal_;
  Indices mirrors_;
  mutable Lazy<Supernodes> for_cholesky_;
  mutable Lazy<Ordering> for_lu_;
};

std::shared_ptr<const Analysis> Analysis::of(const Pattern& pattern) {
  // Never freed, because a run on another thread may outlive `main`. The latest is first.
  static auto* const kept = new std::list<std::shared_ptr<const Analysis>>;
  const std::scoped_lock lock(fork_safe_mutex<Analysis>());
  const auto found = std::ranges::find_if(*kept, [&](auto& each) { return each->is_of(pattern); });
  if (found != kept->end()) {
    kept->splice(kept->begin(), *kept, found);
    return kept->front();
  }
  kept->push_front(std::make_shared<const Analysis>(pattern));
  int64_t entries = 0;
  for (const auto& each : *kept) entries += each->given_.col_idx.size();
  while (kept->size() > 1 && (kept->size() > kMostAnalyses || entries > kMostAnalyzedEntries)) {
    entries -= kept->back()->given_.col_idx.size();
    kept->pop_back();
  }
  return kept->front();
}

namespace {

/// The largest size of an entry in each row, which must not be 0.
Reals row_scales(const Rows& pattern, Entries values) {
  Reals scales(pattern.count());
  for (int64_t row = 0; row < pattern.count(); ++row) {
    for (int64_t entry = pattern.row_ptr[row]; entry < pattern.row_ptr[row + 1]; ++entry) {
      scales[row] = std::max(scales[row], std::abs(values[entry]));
    }
    if (scales[row] == 0) fail_singular(row);
  }
  return scales;
}

/// Rounding seldom leaves a singular matrix with a pivot of exactly 0, and a tiny one may be sound.
/// So solves from the row with the least pivot find the x and y that A comes nearest to annulling.
/// The matrix is singular if one rounding of each entry could make yᵀ A x zero, which no scaling of
/// its rows and columns changes.
void refuse_if_singular(const Factors& factors, const Rows& pattern, Entries values,
                        const Reals& scales, const ParallelFor& parallel_for) {
  constexpr double kSuspectPivot = 1e-8;
  Reals pivots = factors.pivots();
  for (std::size_t row = 0; row < pivots.size(); ++row) pivots[row] /= scales[row];
  const int64_t suspect = std::ranges::min_element(pivots) - pivots.begin();
  if (pivots[suspect] > kSuspectPivot) return;

  Reals x(pivots.size());
  x[suspect] = scales[suspect];
  factors.solve(x, false, parallel_for);
  // With the signs of x on the right, yᵀ A x is a weighted norm of x, and cannot vanish by chance.
  const Indices rows = rows_of_entries(pattern);
  Reals y(pivots.size());
  for (int64_t entry = 0; entry < pattern.entries(); ++entry) {
    const int64_t column = pattern.col_idx[entry];
    y[column] += std::copysign(values[entry] / scales[rows[entry]] * scales[suspect], x[column]);
  }
  factors.solve(y, true, parallel_for);

  // The wider type keeps the sum's own rounding below what it measures.
  long double sum = 0;
  long double size = 0;
  for (int64_t entry = 0; entry < pattern.entries(); ++entry) {
    const long double term =
        static_cast<long double>(y[rows[entry]]) * values[entry] * x[pattern.col_idx[entry]];
    sum += term;
    size += std::abs(term);
  }
  if (!(std::abs(sum) > std::numeric_limits<double>::epsilon() * size)) fail_singular(suspect);
}

/// Null if the matrix is not finite.
std::unique_ptr<Factors> factor(const Analysis& analysis, const Array& given,
                                const ParallelFor& parallel_for) {
  const Array merged = analysis.merged(given);
  const Entries values = merged.span<double>();
  if (!std::ranges::all_of(values, [](double x) { return std::isfinite(x); })) return nullptr;
  const Reals scales = row_scales(analysis.pattern(), values);
  std::unique_ptr<Factors> factors;
  if (analysis.may_be_definite(values, epsilon_of(given.dtype())))
    factors = cholesky(analysis.for_cholesky(), values, parallel_for);
  ++(factors ? cholesky_count : lu_count);
  if (!factors) factors = lu(analysis.for_lu(), values);
  refuse_if_singular(*factors, analysis.pattern(), values, scales, parallel_for);
  return factors;
}

}  // namespace

FactoredMatrix::Pointer FactoredMatrix::of(const Pattern& pattern, const Array& values,
                                           const exec::Handle& hint,
                                           const ParallelFor& parallel_for) {
  const auto find = [&](const exec::Handle& handle) {
    Pointer found = std::dynamic_pointer_cast<const FactoredMatrix>(exec::find_opaque(handle));
    const bool is_same =
        found && are_same(found->values_, values) && found->analysis_->is_of(pattern);
    return is_same ? found : nullptr;
  };
  if (Pointer found = find(hint)) return found;
  std::size_t key = 0;
  for (const Array& part : {pattern.col_idx, pattern.row_ptr, values}) {
    key = ir::mix_hash(key, std::hash<std::string_view>()(bytes_of(part)));
  }
  if (Pointer found = find(exec::handle_for(key))) return found;
  return std::make_shared<const FactoredMatrix>(key, pattern, values, parallel_for);
}

FactoredMatrix::FactoredMatrix(std::uint64_t key, const Pattern& pattern, const Array& values,
                               const ParallelFor& parallel_for)
    : OpaqueObject(key),
      analysis_(Analysis::of(pattern)),
      values_(copy_of(values)),
      factors_(factor(*analysis_, values, parallel_for)) {
  ++live_count;
}

FactoredMatrix::~FactoredMatrix() { --live_count; }

void FactoredMatrix::solve(std::span<double> b, bool is_transposed,
                           const ParallelFor& parallel_for) const {
  if (factors_) return factors_->solve(b, is_transposed, parallel_for);
  std::ranges::fill(b, std::numeric_limits<double>::quiet_NaN());
}

int64_t FactoredMatrix::size_bytes() const {
  return values_.size_bytes() + (factors_ ? factors_->size_bytes() : 0);
}

DirectSolveCounts direct_solve_counts() {
  return {ordering_count, cholesky_count, lu_count, live_count};
}

}  // namespace adjoin::sparse
