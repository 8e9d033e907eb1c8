// ONNX's operators that read or write at computed places, and those that compute such places.
#include <array>

#include "adjoin/arrays.hpp"
#include "adjoin/control.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

using Values = std::vector<Value>;

Results gather_axis(const Call& call) {
  return take(call.input(0), call.input(1), call.integer("axis", 0));
}

/// For each axis of the data, where the elements of the indices point.
Values element_indices(const Call& call) {
  const Value indices = call.input(1);
  const int64_t rank = call.input(0).rank();
  require_rank(indices, rank, rank);
  const int64_t indexed = resolve_axis(call.integer("axis", 0), rank);
  Values all;
  for (int64_t axis = 0; axis < rank; ++axis)
    all.push_back(axis == indexed ? indices
                                  : positions(call.graph(), indices.extent(axis), axis, rank));
  return all;
}

/// For each leading axis of the data, where the rows of the indices point.
Values row_indices(const Call& call) {
  const Value rows = call.input(1);
  const int64_t batch_axes =
      resolve_axis(bounded("batch_dims", call.integer("batch_dims", 0), 0), rows.rank());
  if (batch_axes + rows.extent(-1) > call.input(0).rank()) {
    fail<ShapeError>("{} cannot index {}", to_string(rows.type()), to_string(call.input(0).type()));
  }
  Values all;
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    all.push_back(positions(call.graph(), rows.extent(axis), axis, rows.rank() - 1));
  for (const Value& column : unstack(rows, -1)) all.push_back(column);
  return all;
}

template <Values (*Indices)(const Call&)>
Results gather_by(const Call& call) {
  return gather(call.input(0), Indices(call));
}

/// A scatter that combines. The updates are sorted by place, each run of one place is folded in
/// rounds that double their reach, and the scatter keeps the last of each run.
Value scatter_with(Value (*combine)(const Operand&, const Operand&), const Value& x,
                   const Values& indices, const Value& updates) {
  const Value all_places = gather(reshape(arange(x.graph(), x.size()), x.shape()), indices);
  require_shape(updates, all_places.shape());
  const int64_t count = updates.size();
  if (count == 0) return x;
  const Value order = argsort(reshape(all_places, {count}));
  const Value places = take(reshape(all_places, {count}), order);
  Value folded = take(reshape(updates, {count}), order);
  for (int64_t reach = 1; reach < count; reach *= 2) {
    const Slice earlier{0, count - reach};
    const Slice later{reach, count};
    const Value next = where(equal(places[earlier], places[later]),
                             combine(folded[earlier], folded[later]), folded[later]);
    folded = concat({folded[Slice{0, reach}], next});
  }
  const Value flat = reshape(x, {x.size()});
  return reshape(scatter(flat, {places}, combine(take(flat, places), folded)), x.shape());
}

Value scatter_mean(const Value& x, const Values& indices, const Value& updates) {
  const DType wide = is_float(x.dtype()) ? DType::F64 : sum(x).dtype();
  const Value counts = scatter_add(full(x.graph(), x.shape(), 1, wide), indices, 1);
  if (!is_float(wide)) return floor_divide(scatter_add(astype(x, wide), indices, updates), counts);
  // Dividing first keeps the sum from overflowing.
  return scatter_add(astype(x, wide) / counts, indices,
                     astype(updates, wide) / gather(counts, indices));
}

template <Values (*Indices)(const Call&)>
Results scatter_by(const Call& call) {
  Value x = call.input(0);
  const Value updates = call.input(2);
  Values indices = Indices(call);
  if (indices.empty()) {
    // Each row addresses the whole of the data.
    x = expand_dims(x, 0);
    indices = {sum(call.input(1), {Axes{-1}})};
  }
  const std::string reduction =
      call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  Value y;
  if (reduction == "none") y = scatter(x, indices, updates);
  if (reduction == "add") y = scatter_add(x, indices, updates);
  if (reduction == "mul") y = scatter_with(multiply, x, indices, updates);
  if (reduction == "max") y = scatter_with(maximum, x, indices, updates);
  if (reduction == "min") y = scatter_with(minimum, x, indices, updates);
  if (reduction == "mean") y = scatter_mean(x, indices, updates);
  return astype(reshape(y, call.input(0).shape()), x.dtype());
}

Results update_cache(const Call& call) {
  const Value cache = call.input(0);
  const Value update = call.input(1);
  const int64_t axis = bounded("axis", resolve_axis(call.integer("axis", -2), cache.rank()));
  Values indices;
  for (int64_t leading = 0; leading <= axis; ++leading)
    indices.push_back(positions(call.graph(), update.extent(leading), leading, axis + 1));
  Value& places = indices.back();
  if (call.input(2)) places = places + along_axis(call.input(2), 0, axis + 1);
  if (call.choice("mode", {"linear", "circular"}) == "circular")
    places = places % cache.extent(axis);
  return scatter(cache, indices, update);
}

Results reverse_sequences(const Call& call) {
  const Value x = call.input(0);
  const Axes axes =
      resolve_axes({call.integer("time_axis", 0), call.integer("batch_axis", 1)}, x.rank());
  const Value times = positions(call.graph(), x.extent(axes[0]), axes[0], x.rank());
  const Value lengths = along_axis(call.input(1), axes[1], x.rank());
  return take_along_axis(x, where(times < lengths, lengths - 1 - times, times), axes[0]);
}

Results top(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = resolve_axis(call.integer("axis", -1), x.rank());
  const int64_t count =
      call.input(1) ? call.known_scalar<int64_t>(call.input(1)) : call.integer("k");
  if (count < 0 || count > x.extent(axis))
    fail<ShapeError>("cannot take {} of {} elements", count, x.extent(axis));
  const Value indices = call.flag("largest", true)
                            ? top_k(x, count, axis).indices
                            : window_along(argsort(x, {axis}), axis, 0, count);
  return std::vector{take_along_axis(x, indices, axis, IndexMode::Clamp), indices};
}

Values known_nonzero(const Call& call, const Value& x) {
  return nonzero(x, call.known_scalar<int64_t>(count_nonzero(x)));
}

Results find_nonzero(const Call& call) {
  const Value x = call.input(0);
  if (x.rank() > 0) return stack(known_nonzero(call, x));
  return stack(known_nonzero(call, reshape(x, {1})))[Slice{0, 0}];
}

Results compress(const Call& call) {
  require_rank(call.input(1), 1, 1);
  const Value x = call.has("axis") ? call.input(0) : flatten_from(call.input(0), 0);
  return take(x, known_nonzero(call, call.input(1))[0], call.integer("axis", 0));
}

/// Each row's rank among the distinct rows, in lexicographic order. Columns refine it in turn.
Value distinct_ranks(const Value& rows) {
  const int64_t count = rows.extent(0);
  const auto ranks_of = [&](const Value& x) { return unique_all(x, count).inverse_indices; };
  const auto refine = [&](const Values& ranks, const Values& column) {
    return ScanResult{{ranks_of((ranks[0] * count) + ranks_of(column[0]))}};
  };
  if (rows.extent(1) == 1) return ranks_of(reshape(rows, {count}));
  return scan(refine, {full(rows.graph(), {count}, 0, DType::I64)}, {matrix_transpose(rows)})
      .carry[0];
}

Results find_unique(const Call& call) {
  const Value x = call.has("axis") ? call.input(0) : flatten_from(call.input(0), 0);
  const int64_t axis = resolve_axis(call.integer("axis", 0), x.rank());
  if (x.extent(axis) == 0) {
    const Value none = arange(call.graph(), 0);
    return Values{x, none, none, none};
  }
  const Value ranks = distinct_ranks(flatten_from(moveaxis(x, {axis}, {0}), 1));
  Unique found = unique_all(ranks, call.known_scalar<int64_t>(max(ranks)) + 1);
  if (!call.flag("sorted", true)) {
    const Value order = argsort(found.indices);
    found = {
        {}, take(found.indices, order), take(found.counts, order), take(argsort(order), ranks)};
  }
  return Values{take(x, found.indices, axis), found.indices, found.inverse_indices, found.counts};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gather", 1, gather_axis, {2, 2, "axis"}},
    {"GatherElements", 11, gather_by<element_indices>, {2, 2, "axis"}},
    {"GatherND", 11, gather_by<row_indices>, {2, 2, "batch_dims"}},
    {"Scatter", 9, scatter_by<element_indices>, {3, 3, "axis"}},
    {"ScatterElements", 11, scatter_by<element_indices>, {3, 3, "axis reduction"}},
    {"ScatterND", 11, scatter_by<row_indices>, {3, 3, "reduction"}},
    {"TensorScatter", 24, update_cache, {2, 3, "axis mode"}},
    {"ReverseSequence", 10, reverse_sequences, {2, 2, "batch_axis time_axis"}},
    {"TopK", 1, top, {1, 1, "axis k", 2}},
    {"TopK", 10, top, {2, 2, "axis largest sorted", 2}},
    {"NonZero", 9, find_nonzero},
    {"Unique", 11, find_unique, {1, 1, "axis sorted", 4}},
    {"Compress", 9, compress, {2, 2, "axis"}},
});

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace adjoin::onnx
