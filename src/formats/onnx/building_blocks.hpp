// Checks and small formulas that several families of operators share.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "adjoin/graph.hpp"
#include "base/integers.hpp"
#include "ops/halves.hpp"

namespace adjoin::onnx {

using ops::widen_half;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Element T>
Array vector_of(const std::vector<T>& elements) {
  return {{std::ssize(elements)}, elements};
}

/// `first`, ..., `end` - 1.
Axes axes_between(int64_t first, int64_t end);
/// These throw ShapeError.
void require_length(std::string_view name, std::size_t length, std::size_t expected);
void require_rank(const Value& x, int64_t least, int64_t most = INT64_MAX);
void require_shape(const Value& x, const Shape& shape);
/// `number`, which must be from `least` to `most`, so that arithmetic on it cannot overflow.
int64_t bounded(std::string_view name, int64_t number, int64_t least = 1,
                int64_t most = int64_t{1} << 31);
/// The elements of `vector` along `axis` of a value with `rank` axes, whose other extents are 1.
Value along_axis(const Value& vector, int64_t axis, int64_t rank);
/// 0, 1, ... along `axis`, ready to broadcast against a value with `rank` axes.
Value positions(const Graph& graph, int64_t extent, int64_t axis, int64_t rank);
/// `x` with `axis` cut, or filled up with zeros, to run from `start` for `extent` elements.
Value window_along(const Value& x, int64_t axis, int64_t start, int64_t extent);
/// Counts `axis` from the front. Throws ShapeError outside [-rank, rank).
int64_t resolve_axis(int64_t axis, int64_t rank);
/// Also throws for an axis that comes twice.
Axes resolve_axes(Axes axes, int64_t rank);
/// `x` with its axes from `axis` on merged into one.
Value flatten_from(const Value& x, int64_t axis);
/// log(sum(exp(x))), which keeps its digits where an element is 0 and the others add little.
Value log_total(const Value& x, const Axes& axes);
/// Accurate for probabilities next to 1 too, as ONNX's tests require.
Value precise_log_softmax(const Value& x, int64_t axis);
/// exp(shifted) over its sum, with each step rounded to its dtype. A row of zeros stays one.
Value normalize_exponentials(const Value& shifted, int64_t axis);
/// ONNX's division, which rounds the quotient of integers toward zero.
Value truncating_divide(const Value& a, const Value& b);

}  // namespace adjoin::onnx
