// The contracts of dense linear algebra: see linalg/kernels.hpp.
#include <algorithm>

#include "formats/saved/contracts.hpp"
#include "linalg/matrices.hpp"
#include "linalg/operations.hpp"

namespace adjoin::formats::saved {
namespace {

using linalg::Vectors;
using std::int64_t;

Vectors checked_vectors(const Candidate& node, Vectors least, Vectors most) {
  return static_cast<Vectors>(
      node.integer("vectors", static_cast<int64_t>(least), static_cast<int64_t>(most)));
}

void check_vectors(const Candidate& node, Vectors least, int64_t side) {
  if (checked_vectors(node, least, Vectors::Complete) != Vectors::Complete) return;
  linalg::require_size(node.name, node.operands[0], side, side);
}

/// The second operand is the right-hand side of the first.
void check_system(const Candidate& node) {
  const Value& a = node.operands[0];
  const Value& b = node.operands[1];
  node.require(b.rank() == a.rank() && b.dtype() == a.dtype() && b.extent(-2) == a.extent(-2),
               "a right-hand side that fits the matrix");
}

}  // namespace

void check_matrices(Candidate& node) {
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Value& a = node.operands[i];
    node.real_dtype(i);
    node.require(a.rank() >= 2 && a.extent(-2) > 0 && a.extent(-1) > 0,
                 "matrices that are not empty");
    linalg::require_size(node.name, a, a.extent(-2), a.extent(-1));
  }
}

void check_square(Candidate& node) {
  check_matrices(node);
  linalg::require_matrices(node.name, node.operands[0], linalg::Form::Square);
  node.require_type(node.operands.size() - 1, node.operands[0].type());
}

void check_triangular(Candidate& node) {
  check_matrices(node);
  check_system(node);
  linalg::require_matrices(node.name, node.operands[0], linalg::Form::Square);
  node.require(
      linalg::batch_of(node.operands[0].shape()) == linalg::batch_of(node.operands[1].shape()),
      "operands of one batch");
  for (const std::string_view name : {"is_lower", "is_transposed", "has_unit_diagonal"}) {
    node.flag(name);
  }
}

void check_qr(Candidate& node) {
  check_matrices(node);
  check_vectors(node, Vectors::Reduced, node.operands[0].extent(-2));
}

void check_eigh(Candidate& node) {
  check_square(node);
  checked_vectors(node, Vectors::None, Vectors::Reduced);
}

void check_svd(Candidate& node) {
  check_matrices(node);
  check_vectors(node, Vectors::None,
                std::max(node.operands[0].extent(-2), node.operands[0].extent(-1)));
}

void check_least_squares(Candidate& node) {
  check_matrices(node);
  check_system(node);
  node.require(ops::broadcast_shapes(linalg::batch_of(node.operands[0].shape()),
                                     linalg::batch_of(node.operands[1].shape()))
                   .has_value(),
               "batches that broadcast");
}

}  // namespace adjoin::formats::saved
