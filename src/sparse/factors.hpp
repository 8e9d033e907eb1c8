// Orderings and the sparse LU factorisation, by Eigen, which no other file includes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "adjoin/extension.hpp"
#include "sparse/patterns.hpp"

namespace adjoin::sparse {

using ParallelFor = decltype(CpuCall::parallel_for);

/// The factors of a square matrix, in f64. Any number of threads may use them at once.
class Factors {
 public:
  virtual ~Factors() = default;

  /// Replaces b by the x for which A x = b, or Aᵀ x = b.
  virtual void solve(std::span<double> b, bool is_transposed,
                     const ParallelFor& parallel_for) const = 0;
  /// For each row, the size of the pivot that it was given.
  virtual std::vector<double> pivots() const = 0;
  virtual int64_t size_bytes() const = 0;
};

/// A pattern in an order that keeps its factors sparse.
struct Ordering {
  /// The original number of each row, in the order of elimination.
  Indices rows;
  /// What is factored, a row of the original at a time.
  Rows pattern;
  /// For each of its entries, that of the original.
  Indices sources;
};

// The pattern has each entry once, and its rows are in order and not empty.

/// The rows in the order of elimination. The pattern must have its whole diagonal.
Indices order_for_cholesky(const Rows& pattern);
Ordering order_for_lu(const Rows& pattern);

/// Throws as `fail_singular` does if a pivot is 0. The factors refer to `ordering`.
std::unique_ptr<Factors> lu(const Ordering& ordering, std::span<const double> values);

[[noreturn]] void fail_singular(int64_t row);

}  // namespace adjoin::sparse
