// Whole-array operations: making and rearranging arrays, statistics, contractions, general
// indexing, running totals and sorting. Names follow the array API standard and values NumPy.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "adjoin/export.hpp"
#include "adjoin/ops.hpp"

namespace adjoin {

// Creation

/// Ones on one diagonal: the main one, or one that lies `diagonal` columns to its right.
ADJOIN_API Value eye(const Graph& graph, std::int64_t rows, std::int64_t columns,
                     std::int64_t diagonal = 0, DType dtype = DType::F32);
/// `count` evenly spaced floats along a new first axis. The bounds broadcast, and are met exactly.
ADJOIN_API Value linspace(const Value& start, const Value& stop, std::int64_t count,
                          bool includes_stop = true);
/// Result i holds vector i along axis i, repeated along the other axes. With `is_cartesian`, the
/// first two axes are swapped.
ADJOIN_API std::vector<Value> meshgrid(const std::vector<Value>& vectors, bool is_cartesian = true);
/// The matrices in the last two axes, with zeros above (`tril`) or below (`triu`) a diagonal.
ADJOIN_API Value tril(const Value& x, std::int64_t diagonal = 0);
ADJOIN_API Value triu(const Value& x, std::int64_t diagonal = 0);

// Rearranging

ADJOIN_API std::vector<Value> broadcast_arrays(const std::vector<Value>& values);
ADJOIN_API Value moveaxis(const Value& x, const Axes& sources, const Axes& destinations);
/// Moves elements `shift` places toward the end of `axis`, and those that pass it to the start.
ADJOIN_API Value roll(const Value& x, std::int64_t shift, std::int64_t axis);
/// Copies of the whole of `x`, as many along each of the last axes as `counts` says.
ADJOIN_API Value tile(const Value& x, const std::vector<std::int64_t>& counts);
/// Each element `count` times over.
ADJOIN_API Value repeat(const Value& x, std::int64_t count, std::int64_t axis);
/// Element i `counts[i]` times over, cut to `total` elements or filled up with the last one.
/// A negative count is taken as 0.
ADJOIN_API Value repeat(const Value& x, const Value& counts, std::int64_t axis, std::int64_t total);
ADJOIN_API std::vector<Value> unstack(const Value& x, std::int64_t axis = 0);

// Statistics

/// Integers widen as in `sum`. Derivatives are exact where elements are 0.
ADJOIN_API Value prod(const Value& x, const ReduceOptions& options = {});
ADJOIN_API Value any(const Value& x, const ReduceOptions& options = {});
ADJOIN_API Value all(const Value& x, const ReduceOptions& options = {});
ADJOIN_API Value count_nonzero(const Value& x, const ReduceOptions& options = {});
/// The sum of squared deviations from the mean, over their number less `correction`.
ADJOIN_API Value var(const Value& x, const ReduceOptions& options = {}, double correction = 0);
/// The standard's `std`, under a name that C++ leaves free.
ADJOIN_API Value stddev(const Value& x, const ReduceOptions& options = {}, double correction = 0);
/// The position of the first NaN, or else of the first extreme element. Over several axes,
/// positions count in row-major order.
ADJOIN_API Value argmax(const Value& x, const ReduceOptions& options = {});
ADJOIN_API Value argmin(const Value& x, const ReduceOptions& options = {});
/// Each element less the one before it, taken `order` times. For bools, whether they differ.
ADJOIN_API Value diff(const Value& x, std::int64_t axis = -1, std::int64_t order = 1);

/// Running totals, after a first 0 or 1 if `includes_initial`. Integers widen as in `sum`.
ADJOIN_API Value cumulative_sum(const Value& x, std::int64_t axis = -1,
                                bool includes_initial = false);
ADJOIN_API Value cumulative_prod(const Value& x, std::int64_t axis = -1,
                                 bool includes_initial = false);

// Contractions

/// NumPy's `einsum`, with ellipses, diagonals and implicit results. Operands are contracted two at
/// a time, always the pair that leaves the fewest elements.
ADJOIN_API Value einsum(std::string_view subscripts, const std::vector<Value>& operands);
/// Sums products over pairs of axes. The other axes of `a` come first, then those of `b`.
ADJOIN_API Value tensordot(const Value& a, const Value& b, const Axes& a_axes, const Axes& b_axes);
/// The dot product along `axis` of each operand. The other axes broadcast.
ADJOIN_API Value vecdot(const Value& a, const Value& b, std::int64_t axis = -1);

// Indexing. Negative indices count from the end, and each is checked against its own axis.

struct IndexOptions {
  /// The first of the neighbouring axes that are indexed.
  std::int64_t axis = 0;
  /// In a scatter, `Fill` drops the updates that are out of range.
  IndexMode mode = IndexMode::Error;
};

/// NumPy's `x[i, j, ...]`: the indexed axes are replaced by the indices' common shape.
ADJOIN_API Value gather(const Value& x, const std::vector<Value>& indices,
                        const IndexOptions& options = {});
/// `x` with `updates` in the places that `gather` reads. They are broadcast to its shape and
/// converted to the dtype of `x`. Of several updates to one place, the last one stays.
ADJOIN_API Value scatter(const Value& x, const std::vector<Value>& indices, const Operand& updates,
                         const IndexOptions& options = {});
/// As `scatter`, but adds every update, in order.
ADJOIN_API Value scatter_add(const Value& x, const std::vector<Value>& indices,
                             const Operand& updates, const IndexOptions& options = {});
/// Picks along `axis` by `indices`, which has the rank of `x`. The other axes broadcast.
ADJOIN_API Value take_along_axis(const Value& x, const Value& indices, std::int64_t axis = -1,
                                 IndexMode mode = IndexMode::Error);
/// `x` with `update` in the places that `slice` reads.
ADJOIN_API Value update_slice(const Value& x, const std::vector<Slice>& ranges,
                              const Operand& update);
/// A block of `shape`, with a scalar start for each axis. Starts are clamped so that it fits.
ADJOIN_API Value dynamic_slice(const Value& x, const std::vector<Value>& starts,
                               const Shape& shape);
/// `x` with `update` in the places that `dynamic_slice` reads.
ADJOIN_API Value dynamic_update_slice(const Value& x, const Value& update,
                                      const std::vector<Value>& starts);

// Sorting and searching. NaN is greater than any number, and -0 equals 0.

struct SortOptions {
  std::int64_t axis = -1;
  bool is_descending = false;
};

/// Equal elements keep their order, in either direction.
ADJOIN_API Value sort(const Value& x, const SortOptions& options = {});
ADJOIN_API Value argsort(const Value& x, const SortOptions& options = {});

struct TopK {
  Value values;
  Value indices;
};

/// The `count` greatest elements along `axis`, from the greatest down.
ADJOIN_API TopK top_k(const Value& x, std::int64_t count, std::int64_t axis = -1);

enum class Side : std::uint8_t { Left, Right };

/// For each of `values`, the first (`Left`) or the last place in the ascending vector `sorted`
/// where inserting it would keep the order.
ADJOIN_API Value searchsorted(const Value& sorted, const Value& values, Side side = Side::Left);

/// For each axis, the indices of the first `size` elements that are not 0, and then zeros.
ADJOIN_API std::vector<Value> nonzero(const Value& x, std::int64_t size);

struct Unique {
  /// The distinct elements in ascending order, each one's first place in the flattened operand,
  /// and how often it occurs. They are cut to the size asked for, or filled up with the least
  /// element, its place and a count of 0.
  Value values;
  Value indices;
  Value counts;
  /// For each element of the operand, its rank among the distinct ones.
  Value inverse_indices;
};

/// Every NaN is distinct.
ADJOIN_API Unique unique_all(const Value& x, std::int64_t size);

}  // namespace adjoin
