// What the functions of dense linear algebra share. `operation` is the name that errors give.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "adjoin/arrays.hpp"
#include "adjoin/extension.hpp"
#include "adjoin/linalg.hpp"
#include "linalg/kernels.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"

namespace adjoin::linalg {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;

// Checking arguments

enum class Form : std::uint8_t { Rectangular, Square };

void require_matrices(std::string_view operation, const Value& a, Form form = Form::Rectangular);
/// Throws if work on `a` needs a matrix of these extents, and the routines cannot take one.
void require_size(std::string_view operation, const Value& a, int64_t rows, int64_t columns);

/// `a` in f32 or f64. Throws unless it is a batch of matrices that the routines can take.
Value real_matrices(std::string_view operation, const Value& a, Form form = Form::Rectangular);

/// The two sides of a x = b, as batches of matrices of one dtype and rank.
struct System {
  System(std::string_view operation, const Value& matrix, const Value& right_side, Form form);

  /// `x` without the axis that a vector `b` was given.
  Value like_right_side(const Value& x) const { return is_vector ? squeeze(x, {-1}) : x; }

  Value a;
  Value b;
  bool is_vector;
};

// Shapes

/// The batch axes of `matrices`, and then `last`.
Shape batch_of(const Shape& matrices, const Shape& last = {});
/// Likewise for the batch that two of one rank broadcast to.
Shape common_batch(const Shape& a, const Shape& b, const Shape& last = {});

/// Applies `solve`, which takes only the batch of `a`, to a `b` whose batch broadcasts with that.
/// Right sides that share a matrix become its columns, so no matrix is repeated.
Value solve_broadcast(const Value& a, const Value& b,
                      const std::function<Value(const Value&)>& solve);

// Building blocks

inline Value transposed(const Value& a) { return matrix_transpose(a); }
/// A product that stays f32 at any precision of the session.
Value times(const Value& a, const Value& b);
/// (a + aᵀ) / 2
Value symmetric_part(const Value& a);
/// An identity of the dtype of `like`, and of its batch if `is_batched`.
Value identity(const Value& like, int64_t rows, int64_t columns, bool is_batched = false);
Value rows_of(const Value& a, const Slice& range);
Value columns_of(const Value& a, const Slice& range);
/// A number for each matrix, with two further axes so that it broadcasts with them.
inline Value per_matrix(const Value& x) { return expand_dims(expand_dims(x, -1), -1); }
/// `ops::scale` for a slope that broadcasts.
Value scaled(const Value& tangent, const Value& slope);

// Defining operations

/// The batch rule of an operation whose operands' leading axes broadcast.
Values batch_by_broadcasting(const CustomCall& call, const std::vector<bool>& is_batched);
/// The shape rule of an operation whose result is like its last operand.
Types like_last_operand(std::span<const TensorType> operands, const Attributes& attributes);
/// Adds the kernels of `routine`, and the batch rule above if there is none.
CustomOp with_kernels(Routine routine, OpDefinition definition);

/// The results of the routine `lu`, for a checked matrix that is not empty.
struct PackedLu {
  explicit PackedLu(const Value& a);

  Value factors;
  Value rows;
  Value places;
  Value sign;
};

}  // namespace adjoin::linalg
