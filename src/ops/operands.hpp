// From what a caller passes to what a primitive takes: checks, promotion and broadcasting.
// `operation` is the name that errors give.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ir/graph.hpp"

namespace adjoin::ops {

using std::int64_t;

/// Throws an error about an operation on `subject`, with the label in force in its graph.
template <class ErrorType, class... Arguments>
[[noreturn]] void reject(const Value& subject, fmt::format_string<Arguments...> message,
                         Arguments&&... arguments) {
  throw ErrorType(fmt::format(message, std::forward<Arguments>(arguments)...) +
                  ir::source_note(subject.graph()));
}

// For shape rules.

void require_operands(const ir::OpDef& op, std::span<const TensorType> operands, std::size_t count);
void require_same_dtype(const ir::OpDef& op, const TensorType& a, const TensorType& b);
void require_axis(const ir::OpDef& op, const TensorType& type, int64_t axis);

// For public functions.

/// `axis` among `rank` axes, counted from the start.
int64_t resolve_axis(std::string_view operation, const Value& x, int64_t axis, int64_t rank);
/// For each axis of `x`, whether `axes` names it. Naming one twice is a ShapeError.
std::vector<bool> select_axes(std::string_view operation, const Value& x, const Axes& axes);

/// `shape` with `count` axes from `axis` on replaced by all of `inserted`.
Shape replace_axes(Shape shape, int64_t axis, int64_t count, const Shape& inserted);

/// Item i of the result is item `permutation[i]`.
std::vector<int64_t> permuted(const std::vector<int64_t>& items, const Axes& permutation);

/// The permutation that undoes this one.
Axes inverse_permutation(const Axes& permutation);

std::vector<TensorType> types_of(std::span<const Value> values);

/// Slices `axis`, counted from the start, and keeps the others whole.
Value slice_along(const Value& x, int64_t axis, const Slice& range);

/// NumPy's common shape, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// The dtype that operands meet in. A scalar or a weak value of a wider kind than the others' stays
/// 64 bits wide, as in JAX.
DType common_dtype(const Operand& a, const Operand& b);
DType common_dtype(std::span<const Value> values);
/// Whether that dtype comes from a scalar or a weak value.
bool meet_weakly(const Operand& a, const Operand& b);
/// `values` in their common dtype, and weak if it comes from a weak one.
std::vector<Value> promote_all(std::vector<Value> values);

/// The dtype in which a function of real numbers computes on `dtype`. A complex one stays.
DType real_dtype(DType dtype);

/// `operand` converted to `dtype`. A scalar becomes a rank-0 constant in the graph of `neighbour`.
Value to_value(std::string_view operation, const Operand& operand, DType dtype,
               const Value& neighbour);

/// `values`, broadcast to their common shape.
std::vector<Value> broadcast_all(std::string_view operation, std::vector<Value> values);

/// Both operands in `dtype` and in their common shape.
std::vector<Value> align(std::string_view operation, const Operand& a, const Operand& b,
                         DType dtype);

/// Each element's position along `axis`, in an i64 value of the rank of `x` that broadcasts to it.
Value positions_along(const Value& x, int64_t axis);

/// The real number in every element of `x`, if `x` is a constant of one element or a broadcast of
/// one.
std::optional<double> uniform_value(const Value& x);

}  // namespace adjoin::ops
