// Norms, products and diagonals: ordinary operations, and the SVD for the norms that need it.
#include <cmath>

#include "base/dtype_info.hpp"
#include "linalg/matrices.hpp"
#include "ops/halves.hpp"

namespace adjoin::linalg {
namespace {

/// `compute(x)` in floats. Halves are widened for it, since their squares overflow early.
Value in_floats(const Value& x, const std::function<Value(const Value&)>& compute) {
  const DType dtype = ops::real_dtype(x.dtype());
  return astype(compute(astype(x, ops::working_dtype(dtype))), part_dtype(dtype));
}

/// The greatest of some magnitudes if `order` is positive, and otherwise the least.
Value extreme(std::string_view operation, const Value& x, double order,
              const ReduceOptions& options) {
  Value total = sum(x, options);
  if (x.size() > 0) return order > 0 ? max(x, options) : min(x, options);
  if (order < 0 && total.size() > 0) {
    ops::reject<ShapeError>(x, "{}: expected elements to take the least of, got none", operation);
  }
  return total;
}

/// `norm`, with a derivative of 0 where `total` is 0.
Value flat_at_zero(const Value& total, const Value& norm) {
  return where(equal(total, 0), 0, norm);
}

/// Unlike the square of `abs`, it has its second derivative at 0.
Value squared_magnitude(const Value& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

Value norm_of_floats(const Value& x, double order, const ReduceOptions& options) {
  if (std::isinf(order)) return extreme("vector_norm", abs(x), order, options);
  if (order == 0) return astype(count_nonzero(x, options), x.dtype());
  if (order == 1) return sum(abs(x), options);
  const Value total = sum(order == 2 ? squared_magnitude(x) : pow(abs(x), order), options);
  const Value root = order == 2 ? sqrt(total) : pow(total, 1 / order);
  return flat_at_zero(order > 0 ? total : root, root);
}

Value norm_of_matrices(const Value& a, NormOrder order) {
  const ReduceOptions last{Axes{-1}};
  if (order == NormOrder(MatrixNorm::Frobenius)) return norm_of_floats(a, 2, {Axes{-2, -1}});
  if (order == NormOrder(MatrixNorm::Nuclear)) {
    const Value total = sum(svdvals(a), last);
    return flat_at_zero(total, total);
  }
  const double number = std::get<double>(order);
  if (std::abs(number) == 2) {
    const Value chosen = extreme("matrix_norm", svdvals(a), number, last);
    return flat_at_zero(chosen, chosen);
  }
  if (std::abs(number) != 1 && !std::isinf(number)) {
    ops::reject<ArgumentError>(
        a, "matrix_norm: expected the order fro, nuc, ±1, ±2 or ±inf, got {}", number);
  }
  return extreme("matrix_norm", sum(abs(a), {Axes{std::isinf(number) ? -1 : -2}}), number, last);
}

}  // namespace

Value vector_norm(const Value& x, double order, const ReduceOptions& options) {
  if (std::isnan(order)) ops::reject<ArgumentError>(x, "vector_norm: expected an order, got nan");
  if (options.axes) ops::select_axes("vector_norm", x, *options.axes);
  return in_floats(x, [&](const Value& floats) { return norm_of_floats(floats, order, options); });
}

Value matrix_norm(const Value& a, NormOrder order, bool keepdims) {
  require_matrices("matrix_norm", a);
  const Value result =
      in_floats(a, [&](const Value& floats) { return norm_of_matrices(floats, order); });
  return keepdims ? per_matrix(result) : result;
}

Value norm(const Value& x, std::optional<NormOrder> order, const ReduceOptions& options) {
  if (options.axes) ops::select_axes("norm", x, *options.axes);
  if (!order) return vector_norm(x, 2, options);
  const int64_t count = options.axes ? std::ssize(*options.axes) : x.rank();
  if (count == 1 && std::holds_alternative<double>(*order)) {
    return vector_norm(x, std::get<double>(*order), options);
  }
  if (count != 2) {
    ops::reject<ShapeError>(x, "norm: expected {} for this order, got {} of {}",
                            order->index() == 0 ? "two axes" : "one axis or two", count,
                            to_string(x.type()));
  }
  const Axes axes = options.axes.value_or(Axes{0, 1});
  const Value result = matrix_norm(moveaxis(x, axes, {-2, -1}), *order, options.keepdims);
  return options.keepdims ? moveaxis(result, {-2, -1}, axes) : result;
}

Value kron(const Value& a, const Value& b) {
  Shape spread_a;
  Shape spread_b;
  for (int64_t axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    spread_a.insert(spread_a.end(), {-axis <= a.rank() ? a.extent(axis) : 1, 1});
    spread_b.insert(spread_b.end(), {1, -axis <= b.rank() ? b.extent(axis) : 1});
  }
  const Value products = reshape(a, spread_a) * reshape(b, spread_b);
  Shape shape;
  for (int64_t axis = 0; axis < products.rank(); axis += 2) {
    shape.push_back(element_count({products.extent(axis), products.extent(axis + 1)}));
  }
  return reshape(products, shape);
}

Value outer(const Value& a, const Value& b) {
  if (a.rank() != 1 || b.rank() != 1) {
    ops::reject<ShapeError>(a, "outer: expected two vectors, got {} and {}", to_string(a.type()),
                            to_string(b.type()));
  }
  return expand_dims(a, 1) * b;
}

Value cross(const Value& a, const Value& b, int64_t axis) {
  const auto vectors_last = [&](const Value& x) {
    if (x.extent(ops::resolve_axis("cross", x, axis, x.rank())) != 3) {
      ops::reject<ShapeError>(x, "cross: expected 3 elements along axis {}, got {}", axis,
                              to_string(x.type()));
    }
    return moveaxis(x, {axis}, {-1});
  };
  const Values both = ops::broadcast_all("cross", {vectors_last(a), vectors_last(b)});
  const auto term = [&](int64_t shift) {
    return roll(both[0], -shift, -1) * roll(both[1], shift, -1);
  };
  return moveaxis(term(1) - term(-1), {-1}, {axis});
}

Value diagonal(const Value& a, int64_t offset) {
  require_matrices("diagonal", a);
  const int64_t m = a.extent(-2);
  const int64_t n = a.extent(-1);
  offset = std::clamp(offset, -m, n);
  const int64_t length = offset < 0 ? std::min(m + offset, n) : std::min(m, n - offset);
  const int64_t first = offset < 0 ? -offset * n : offset;
  return columns_of(reshape(a, batch_of(a.shape(), {m * n})),
                    {first, first + (length * (n + 1)), n + 1});
}

Value trace(const Value& a, int64_t offset) {
  require_matrices("trace", a);
  return sum(diagonal(a, offset), {Axes{-1}});
}

}  // namespace adjoin::linalg
