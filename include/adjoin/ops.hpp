// Operations on graph values. Names follow the array API standard and values follow NumPy.
// Operands broadcast as in NumPy and promote as in JAX.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/scalar.hpp"

namespace adjoin {

/// A graph value or a weak scalar. At least one operand of an operation must be a value.
class Operand {
 public:
  Operand(Value value) : content_(std::move(value)) {}
  Operand(Scalar scalar) : content_(scalar) {}
  template <class T>
    requires std::is_arithmetic_v<T> || ComplexElement<T>
  Operand(T number) : content_(Scalar(number)) {}

  const std::variant<Value, Scalar>& content() const { return content_; }

 private:
  std::variant<Value, Scalar> content_;
};

// Creation

ADJOIN_API Value full(const Graph& graph, const Shape& shape, Scalar value,
                      DType dtype = DType::F32);
ADJOIN_API Value full_like(const Value& x, Scalar value);
ADJOIN_API Value zeros_like(const Value& x);
ADJOIN_API Value ones_like(const Value& x);
/// 0, 1, ..., count - 1.
ADJOIN_API Value arange(const Graph& graph, std::int64_t count, DType dtype = DType::I64);

// Elementwise. Functions of real numbers first convert integers to floats.

/// A float becomes an integer by truncation, saturating at the type's limits; NaN becomes 0.
/// A complex number becomes a real one by losing its imaginary part.
ADJOIN_API Value astype(const Value& x, DType dtype);
ADJOIN_API Value negative(const Value& x);
ADJOIN_API Value abs(const Value& x);
ADJOIN_API Value sign(const Value& x);
ADJOIN_API Value square(const Value& x);
ADJOIN_API Value reciprocal(const Value& x);
ADJOIN_API Value sqrt(const Value& x);
ADJOIN_API Value rsqrt(const Value& x);
ADJOIN_API Value exp(const Value& x);
ADJOIN_API Value expm1(const Value& x);
ADJOIN_API Value log(const Value& x);
ADJOIN_API Value log1p(const Value& x);
ADJOIN_API Value sin(const Value& x);
ADJOIN_API Value cos(const Value& x);
ADJOIN_API Value tanh(const Value& x);
ADJOIN_API Value erf(const Value& x);
ADJOIN_API Value floor(const Value& x);
ADJOIN_API Value ceil(const Value& x);
/// To the nearest integer, ties to even.
ADJOIN_API Value round(const Value& x);
ADJOIN_API Value isnan(const Value& x);
ADJOIN_API Value isinf(const Value& x);
ADJOIN_API Value isfinite(const Value& x);
ADJOIN_API Value logical_not(const Value& x);

ADJOIN_API Value add(const Operand& a, const Operand& b);
ADJOIN_API Value subtract(const Operand& a, const Operand& b);
ADJOIN_API Value multiply(const Operand& a, const Operand& b);
ADJOIN_API Value divide(const Operand& a, const Operand& b);
/// Rounds toward minus infinity. An integer divided by 0 gives 0.
ADJOIN_API Value floor_divide(const Operand& a, const Operand& b);
/// Has the sign of `b`. An integer's remainder by 0 is 0.
ADJOIN_API Value remainder(const Operand& a, const Operand& b);
ADJOIN_API Value pow(const Operand& base, const Operand& exponent);
/// NaN if either operand is. Ties share the derivative equally.
ADJOIN_API Value maximum(const Operand& a, const Operand& b);
ADJOIN_API Value minimum(const Operand& a, const Operand& b);

ADJOIN_API Value equal(const Operand& a, const Operand& b);
ADJOIN_API Value not_equal(const Operand& a, const Operand& b);
ADJOIN_API Value less(const Operand& a, const Operand& b);
ADJOIN_API Value less_equal(const Operand& a, const Operand& b);
ADJOIN_API Value greater(const Operand& a, const Operand& b);
ADJOIN_API Value greater_equal(const Operand& a, const Operand& b);
ADJOIN_API Value logical_and(const Operand& a, const Operand& b);
ADJOIN_API Value logical_or(const Operand& a, const Operand& b);

/// An elementwise branch that is not taken adds nothing to a derivative, even if it is NaN.
ADJOIN_API Value where(const Value& condition, const Operand& a, const Operand& b);

inline Value operator-(const Value& x) { return negative(x); }
inline Value operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Value operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Value operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Value operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Value operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Value operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }

// Complex numbers. A real `z` has an imaginary part of 0.

/// `real_part + i * imaginary_part`, exactly.
ADJOIN_API Value make_complex(const Operand& real_part, const Operand& imaginary_part);
ADJOIN_API Value real(const Value& z);
ADJOIN_API Value imag(const Value& z);
ADJOIN_API Value conj(const Value& z);
/// The angle from the positive real axis, in [-π, π].
ADJOIN_API Value angle(const Value& z);

// Layout

/// One extent may be -1, and is then inferred.
ADJOIN_API Value reshape(const Value& x, Shape shape);
ADJOIN_API Value broadcast_to(const Value& x, const Shape& shape);
ADJOIN_API Value permute_dims(const Value& x, const Axes& axes);
/// Swaps the last two axes.
ADJOIN_API Value matrix_transpose(const Value& x);
ADJOIN_API Value expand_dims(const Value& x, std::int64_t axis);
ADJOIN_API Value squeeze(const Value& x, const Axes& axes);
/// Slices the leading axes, one range each, and keeps the rest whole.
ADJOIN_API Value slice(const Value& x, const std::vector<Slice>& ranges);
ADJOIN_API Value flip(const Value& x, const Axes& axes);
/// `widths` holds, for each axis, how many copies of `value` go before and after.
ADJOIN_API Value pad(const Value& x,
                     const std::vector<std::pair<std::int64_t, std::int64_t>>& widths,
                     const Operand& value = 0);
ADJOIN_API Value concat(const std::vector<Value>& values, std::int64_t axis = 0);
ADJOIN_API Value stack(const std::vector<Value>& values, std::int64_t axis = 0);

// Indexing

/// What an index outside [-extent, extent) does. None touches other memory.
enum class IndexMode : std::uint8_t {
  Error,  ///< The run throws IndexError.
  Clamp,  ///< The nearest end is used.
  Fill,   ///< The result is 0 there.
};

/// Replaces `axis` of `x` by the axes of `indices`. Negative indices count from the end.
ADJOIN_API Value take(const Value& x, const Value& indices, std::int64_t axis = 0,
                      IndexMode mode = IndexMode::Error);

// Reductions

struct ReduceOptions {
  /// All axes if absent.
  std::optional<Axes> axes = std::nullopt;
  bool keepdims = false;
};

/// Bools and narrow integers are summed as 64-bit integers, as in NumPy.
ADJOIN_API Value sum(const Value& x, const ReduceOptions& options = {});
ADJOIN_API Value mean(const Value& x, const ReduceOptions& options = {});
/// NaN if any element is. Ties share the derivative equally. The axes must not be empty.
ADJOIN_API Value max(const Value& x, const ReduceOptions& options = {});
ADJOIN_API Value min(const Value& x, const ReduceOptions& options = {});

// Products

/// NumPy's `matmul`: vectors are promoted to matrices, and leading axes broadcast.
ADJOIN_API Value matmul(const Value& a, const Value& b);

// Control over transforms and the compiler

/// `x`, with a derivative of 0.
ADJOIN_API Value stop_gradient(const Value& x);

/// The same values, opaque to the compiler: work after the barrier is never merged, folded or
/// fused with work before it.
ADJOIN_API std::vector<Value> barrier(const std::vector<Value>& values);

namespace debug {

/// Has every run call `function` with host copies of `values`, of which there must be at least
/// one. Callbacks run in the order they were added, and are never merged or dropped.
ADJOIN_API void callback(std::function<void(std::span<const Array>)> function,
                         const std::vector<Value>& values);

}  // namespace debug

}  // namespace adjoin
