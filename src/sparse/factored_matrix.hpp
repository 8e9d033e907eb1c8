// A matrix on the host with its factors: the object behind a factorisation's opaque value.
#pragma once

#include <memory>
#include <span>

#include "exec/opaque.hpp"
#include "sparse/cholesky.hpp"

namespace adjoin::sparse {

class Analysis;

class FactoredMatrix final : public exec::OpaqueObject {
 public:
  using Pointer = std::shared_ptr<const FactoredMatrix>;

  /// The one that `hint` stands for if it is this matrix, else any that is, else a new one. The
  /// pattern has been checked, and is square.
  static Pointer of(const Pattern& pattern, const Array& values, const exec::Handle& hint,
                    const ParallelFor& parallel_for);

  FactoredMatrix(std::uint64_t key, const Pattern& pattern, const Array& values,
                 const ParallelFor& parallel_for);
  ~FactoredMatrix() override;

  /// As `Factors::solve`. If the matrix is not finite, x is NaN.
  void solve(std::span<double> b, bool is_transposed, const ParallelFor& parallel_for) const;
  int64_t size_bytes() const override;

 private:
  std::shared_ptr<const Analysis> analysis_;
  Array values_;
  std::unique_ptr<Factors> factors_;
};

}  // namespace adjoin::sparse
