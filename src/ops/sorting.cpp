// Sorting and searching. Elements of every dtype are compared through integer keys.

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "ops/batching.hpp"
#include "ops/complex.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/sequences.hpp"

namespace adjoin::ops {
namespace {

constexpr int kHalfWord = 32;
constexpr int64_t kHalfWordValues = int64_t{1} << kHalfWord;

std::vector<TensorType> infer_merge(const ir::OpDef& op, std::span<const TensorType> operands,
                                    const ir::Attributes& attributes) {
  require_operands(op, operands, 1);
  const TensorType& type = operands[0];
  if (type.dtype != DType::I64) {
    fail<DTypeError>("merge_runs: expected i64 words, got {}", to_string(type));
  }
  const int64_t run = attributes.integer("run");
  if (type.shape.size() < 2 || run <= 0 || !std::has_single_bit(static_cast<std::uint64_t>(run))) {
    fail<ShapeError>("merge_runs: expected records and a power of two, got {} and {}",
                     to_string(type), run);
  }
  return {type};
}

void evaluate_merge(const ir::OpDef& /*op*/, std::span<const Array> operands,
                    const ir::Attributes& attributes, std::span<Array> results) {
  const std::span<const int64_t> source = operands[0].span<int64_t>();
  if (source.empty()) return;
  const int64_t words = operands[0].shape().back();
  const int64_t length = operands[0].shape().end()[-2];
  const int64_t merged = 2 * attributes.integer("run");
  std::vector<int64_t> order(source.size() / words);
  std::iota(order.begin(), order.end(), int64_t{0});
  const auto place = [&](int64_t record) {
    return std::tuple(record / length, record % length / merged, source[record * words], record);
  };
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return place(a) < place(b); });
  auto* target = static_cast<int64_t*>(results[0].data());
  for (const int64_t record : order) target = std::copy_n(&source[record * words], words, target);
}

/// Signed integers in the order of the elements of `x`, i32 where that is enough.
Value keys_of(const Value& x) {
  require_real("sort", x);
  const bool is_wide = size_bytes(x.dtype()) == 8;
  const DType dtype = is_wide ? DType::I64 : DType::I32;
  const int64_t greatest =
      is_wide ? std::numeric_limits<int64_t>::max() : std::numeric_limits<std::int32_t>::max();
  if (x.dtype() == DType::U32 || x.dtype() == DType::U64) return bitcast(x, dtype) ^ ~greatest;
  if (!is_float(x.dtype())) return astype(x, dtype);
  const Value bits = bitcast(is_wide ? x : astype(x, DType::F32), dtype);
  const Value magnitude = bits & greatest;
  return where(isnan(x), greatest, where(bits < 0, -magnitude, magnitude));
}

/// The stable ascending order of `keys` along their last axis.
Value order_of(const Value& keys) {
  const int64_t length = keys.extent(-1);
  Value positions = broadcast_to(arange(keys.graph(), length), keys.shape());
  if (length <= 1) return positions;
  // Where a key and its position fit in one word, the passes move half the bytes.
  const bool is_packed = keys.dtype() == DType::I32 && length <= kHalfWordValues;
  const Value wide = astype(keys, DType::I64);
  Value records = is_packed ? expand_dims(bitwise_left_shift(wide, kHalfWord) | positions, -1)
                            : stack({wide, positions}, -1);
  for (int64_t run = 1; run < length; run *= 2) {
    records = ir::apply(kMergeRuns, {records}, {{"run", run}});
  }
  const Value last = reshape(slice_along(records, keys.rank(), {.start = -1}), keys.shape());
  return is_packed ? last & (kHalfWordValues - 1) : last;
}

Value sorting_order(std::string_view operation, const Value& x, const SortOptions& options) {
  const int64_t axis = resolve_axis(operation, x, options.axis, x.rank());
  const Value keys = keys_of(moveaxis(x, {axis}, {-1}));
  return moveaxis(order_of(options.is_descending ? ~keys : keys), {-1}, {axis});
}

/// The elements of a vector that is not empty, at indices that are clamped to it.
Value pick(const Value& vector, const Value& indices) {
  return ir::apply(kGather, {vector, indices}, {{"axis", int64_t{0}}});
}

void require_size(std::string_view operation, const Value& x, int64_t size) {
  if (size < 0) reject<ShapeError>(x, "{}: the size must not be negative, got {}", operation, size);
}

}  // namespace

constexpr ir::OpDef kMergeRuns{.name = "merge_runs",
                               .family = ir::Family::Opaque,
                               .infer = infer_merge,
                               .evaluate = evaluate_merge,
                               .batch = batch_leading_axes};

OpList sorting_primitives() { return {&kMergeRuns}; }

}  // namespace adjoin::ops

namespace adjoin {

using std::int64_t;

Value argsort(const Value& x, const SortOptions& options) {
  return ops::sorting_order("argsort", x, options);
}

Value sort(const Value& x, const SortOptions& options) {
  return take_along_axis(x, ops::sorting_order("sort", x, options), options.axis, IndexMode::Clamp);
}

TopK top_k(const Value& x, int64_t count, int64_t axis) {
  axis = ops::resolve_axis("top_k", x, axis, x.rank());
  if (count < 0 || count > x.extent(axis)) {
    ops::reject<ShapeError>(x, "top_k: expected a count in [0, {}] for {}, got {}", x.extent(axis),
                            to_string(x.type()), count);
  }
  const Value order = argsort(x, {.axis = axis, .is_descending = true});
  const Value indices = ops::slice_along(order, axis, {.stop = count});
  return {take_along_axis(x, indices, axis, IndexMode::Clamp), indices};
}

Value searchsorted(const Value& sorted, const Value& values, Side side) {
  if (sorted.rank() != 1) {
    ops::reject<ShapeError>(sorted, "searchsorted: expected a vector to search, got {}",
                            to_string(sorted.type()));
  }
  const DType dtype = ops::common_dtype(sorted, values);
  const Value keys = ops::keys_of(astype(values, dtype));
  const int64_t length = sorted.size();
  // How many elements are known to come before each value, found a bit at a time.
  Value count = full(values.graph(), values.shape(), 0, DType::I64);
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(length)); step > 0; step /= 2) {
    const Value more = count + step;
    const Value probe = ops::keys_of(astype(ops::pick(sorted, more - 1), dtype));
    count =
        where((more <= length) & (side == Side::Left ? probe < keys : probe <= keys), more, count);
  }
  return count;
}

std::vector<Value> nonzero(const Value& x, int64_t size) {
  ops::require_size("nonzero", x, size);
  if (x.rank() == 0) {
    ops::reject<ShapeError>(x, "nonzero: expected at least one axis, got {}", to_string(x.type()));
  }
  const Value found = cumulative_sum(reshape(astype(x, DType::Bool), {x.size()}));
  // A search for more elements than there are ends at x.size(), which wraps to 0 on every axis.
  Value offsets = searchsorted(found, arange(x.graph(), size), Side::Right);
  std::vector<Value> indices(x.rank());
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    indices[axis] = offsets % x.extent(axis);
    offsets = floor_divide(offsets, x.extent(axis));
  }
  return indices;
}

Unique unique_all(const Value& x, int64_t size) {
  ops::require_size("unique_all", x, size);
  const int64_t length = x.size();
  const Value flat = reshape(x, {length});
  if (length == 0) {
    const Value zeros = full(x.graph(), {size}, 0, DType::I64);
    return {astype(zeros, x.dtype()), zeros, zeros, full(x.graph(), x.shape(), 0, DType::I64)};
  }
  const Value order = argsort(flat);
  const Value sorted = ops::pick(flat, order);
  const Value differs = not_equal(sorted[Slice{.start = 1}], sorted[Slice{.stop = -1}]);
  const Value ranks = cumulative_sum(differs, 0, /*includes_initial=*/true);
  const Value starts = searchsorted(ranks, arange(x.graph(), element_count({size}) + 1));
  const Value indices = ops::pick(order, starts[Slice{.stop = -1}] % length);
  const Value inverse = scatter_add(zeros_like(ranks), {order}, ranks, {.mode = IndexMode::Clamp});
  return {ops::pick(flat, indices), indices, diff(starts), reshape(inverse, x.shape())};
}

}  // namespace adjoin
