// What an operation's rules and kernels take on trust, because the library's own functions see to
// it. A file promises nothing, so a contract checks its nodes before their shape rules do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/attributes.hpp"

namespace adjoin::formats::saved {

/// A node from a file. Its operands are as many as its operation takes, and its attributes are the
/// operation's.
struct Candidate {
  std::string_view name;
  std::vector<Value> operands;
  ir::Attributes attributes;

  /// Throws GraphError unless `holds`.
  void require(bool holds, std::string_view expected) const;
  /// For an attribute that is optional.
  bool has(std::string_view attribute) const;
  /// The attribute, which must be from `least` to `most`.
  std::int64_t integer(std::string_view attribute, std::int64_t least, std::int64_t most) const;
  bool flag(std::string_view attribute) const { return integer(attribute, 0, 1) != 0; }
  /// The shape of an operand, which must have this rank.
  const Shape& shape(std::size_t operand, std::int64_t rank) const;
  /// The dtype of an operand, which must be f32 or f64.
  DType real_dtype(std::size_t operand) const;
  void require_type(std::size_t operand, const TensorType& type) const;
};

/// Throws an Error if the node is unsound. Where a kernel trusts an operand's elements, which only
/// a run can know, it puts a check or a clamp of that operand in its place.
using Contract = void (*)(Candidate& node);

// contracts.cpp
void check_not_complex(Candidate& node);
void check_merge(Candidate& node);
void check_attention(Candidate& node);
void check_attention_derivative(Candidate& node);
void check_selective_scan(Candidate& node);
void check_delta_rule(Candidate& node);
void check_softmax(Candidate& node);
void check_norm(Candidate& node);
void check_dequantize(Candidate& node);
void check_round_to_int8(Candidate& node);
void check_fourier(Candidate& node);
void check_half_spectrum(Candidate& node);
void check_real_signal(Candidate& node);

// body_contracts.cpp
void check_scan(Candidate& node);
void check_while_loop(Candidate& node);
void check_checkpoint(Candidate& node);
void check_custom_call(Candidate& node);
void check_custom_tangents(Candidate& node);
void check_linear_solve(Candidate& node);

// dense_contracts.cpp
void check_matrices(Candidate& node);
void check_square(Candidate& node);
void check_triangular(Candidate& node);
void check_qr(Candidate& node);
void check_eigh(Candidate& node);
void check_svd(Candidate& node);
void check_least_squares(Candidate& node);

// sparse_contracts.cpp
void check_pattern_check(Candidate& node);
void check_transposition(Candidate& node);
void check_triplets(Candidate& node);
void check_expansion(Candidate& node);
void check_sparse_product(Candidate& node);
void check_sparse_sample(Candidate& node);
void check_take(Candidate& node);
void check_sparse_factorization(Candidate& node);
void check_sparse_solve(Candidate& node);
void check_incomplete_factors(Candidate& node);
void check_substitution(Candidate& node);
void check_jacobi_report(Candidate& node);
void check_solver_warning(Candidate& node);

/// `indices`, brought within 0 to `greatest`. It is `indices` itself if this made it.
Value clamped(const Value& indices, std::int64_t greatest);

}  // namespace adjoin::formats::saved
