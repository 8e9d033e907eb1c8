// Indexing by several arrays, and updates. The indexed axes are flattened into one, so that the
// primitives of one axis serve.

#include <limits>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/sequences.hpp"

namespace adjoin {
namespace {

using std::int64_t;

/// Saturates, so that a huge u64 does not wrap to a valid negative index.
Value to_i64(std::string_view operation, const Value& index) {
  if (!is_integer(index.dtype())) {
    ops::reject<DTypeError>(index, "{}: expected integer indices, got {}", operation,
                            to_string(index.type()));
  }
  const bool may_wrap = index.dtype() == DType::U64;
  return astype(may_wrap ? minimum(index, std::numeric_limits<int64_t>::max()) : index, DType::I64);
}

Value from_start(const Value& index, int64_t extent) {
  return where(index < 0, index + extent, index);
}

/// `update` in the dtype of `x`, broadcast to `shape`.
Value fit_update(std::string_view operation, const Operand& update, const Value& x,
                 const Shape& shape) {
  const Value converted = ops::to_value(operation, update, x.dtype(), x);
  if (ops::broadcast_shapes(converted.shape(), shape) != shape) {
    ops::reject<ShapeError>(x, "{}: expected updates that broadcast to {}, got {}", operation,
                            to_string(shape), to_string(converted.shape()));
  }
  return broadcast_to(converted, shape);
}

/// The places that some indices pick in a tensor.
class Places {
 public:
  Places(std::string_view operation, const Value& x, const std::vector<Value>& indices,
         const IndexOptions& options)
      : operation_(operation), axis_(ops::resolve_axis(operation, x, options.axis, x.rank())) {
    const int64_t count = std::ssize(indices);
    if (count == 0 || axis_ + count > x.rank()) {
      ops::reject<ShapeError>(x, "{}: expected 1 to {} indices from axis {} of {}, got {}",
                              operation, x.rank() - axis_, axis_, to_string(x.type()), count);
    }
    const Shape common = ops::broadcast_all(operation, indices)[0].shape();
    int64_t length = 1;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t extent = x.extent(axis_ + i);
      if (extent == 0 && element_count(common) > 0 && options.mode != IndexMode::Fill) {
        ops::reject<IndexError>(x, "{}: every index is outside the empty axis {} of {}", operation,
                                axis_ + i, to_string(x.type()));
      }
      const Value position = resolve(to_i64(operation, indices[i]), extent, options.mode);
      offsets_ = i == 0 ? position : offsets_ * extent + position;
      length *= extent;
    }
    table_ = reshape(x, ops::replace_axes(x.shape(), axis_, count, {length}));
    shape_ = ops::replace_axes(x.shape(), axis_, count, common);
  }

  Value read() const {
    if (is_void()) return full(table_.graph(), shape_, 0, table_.dtype());
    return if_inside(along_axis(ops::kGather, {table_, offsets_}));
  }

  // These two give the tensor with its indexed axes flattened.

  Value add(const Operand& updates) const {
    const Value addends = if_inside(fitted(updates));
    if (is_void()) return table_;
    const DType dtype = table_.dtype() == DType::Bool ? DType::I64 : table_.dtype();
    const Value sums =
        along_axis(ops::kScatterAdd, {astype(table_, dtype), offsets_, astype(addends, dtype)});
    return astype(sums, table_.dtype());
  }

  /// Each place reads its last update, so that derivatives follow from those of reading.
  Value replace(const Operand& updates) const {
    const Value listed =
        reshape(fitted(updates), ops::replace_axes(table_.shape(), axis_, 1, {offsets_.size()}));
    if (is_void()) return table_;
    const Value sources = last_writers();
    return where(spread(sources >= 0), along_axis(ops::kGather, {listed, sources}), table_);
  }

 private:
  Value resolve(const Value& index, int64_t extent, IndexMode mode) {
    if (mode == IndexMode::Error) {
      return ir::apply(ops::kCheckIndex, {index, full_like(index, extent)});
    }
    const Value position = from_start(index, extent);
    Value clamped = clip(position, 0, extent - 1);
    if (mode == IndexMode::Fill) {
      is_inside_ = is_inside_ ? is_inside_ & equal(position, clamped) : equal(position, clamped);
    }
    return clamped;
  }

  bool is_void() const { return table_.extent(axis_) == 0 || offsets_.size() == 0; }

  Value along_axis(const ir::OpDef& op, const std::vector<Value>& operands) const {
    return ir::apply(op, operands, {{"axis", axis_}});
  }

  /// `mask`, whose axes stand for the indexed ones, ready to broadcast along the others.
  Value spread(const Value& mask) const {
    return reshape(mask, ops::replace_axes(Shape(table_.rank(), 1), axis_, 1, mask.shape()));
  }

  Value if_inside(const Value& picked) const {
    return is_inside_ ? where(spread(is_inside_), picked, zeros_like(picked)) : picked;
  }

  Value fitted(const Operand& updates) const {
    return fit_update(operation_, updates, table_, shape_);
  }

  /// For each place, the number of the last update to it, or -1.
  Value last_writers() const {
    const Value targets = reshape(is_inside_ ? where(is_inside_, offsets_, -1) : offsets_, {-1});
    const bool is_narrow = table_.extent(axis_) <= std::numeric_limits<std::int32_t>::max();
    const Value order = argsort(astype(targets, is_narrow ? DType::I32 : DType::I64));
    const Value sorted = take(targets, order, 0, IndexMode::Clamp);
    const Value following = ops::pad_along(sorted[Slice{.start = 1}], 0, 0, 1, -1);
    const Value is_last = not_equal(sorted, following) & (sorted >= 0);
    const Value none = full(order.graph(), {table_.extent(axis_)}, -1, DType::I64);
    return scatter_add(none, {sorted}, where(is_last, order + 1, 0), {.mode = IndexMode::Clamp});
  }

  std::string_view operation_;
  int64_t axis_;
  Value table_;
  /// Along `axis_` of the table, and within it.
  Value offsets_;
  /// Null unless the mode is Fill.
  Value is_inside_;
  /// Of what is read or written.
  Shape shape_;
};

/// The starts of a block of `shape` within `x`, clamped so that it fits.
std::vector<Value> block_starts(std::string_view operation, const Value& x,
                                std::vector<Value> starts, const Shape& shape) {
  if (std::ssize(starts) != x.rank() || std::ssize(shape) != x.rank()) {
    ops::reject<ShapeError>(x,
                            "{}: expected a start and an extent for each axis of {}, got {} and {}",
                            operation, to_string(x.type()), starts.size(), shape.size());
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.extent(axis);
    if (shape[axis] < 0 || shape[axis] > extent) {
      ops::reject<ShapeError>(x, "{}: expected a block that fits in {}, got {}", operation,
                              to_string(x.type()), to_string(shape));
    }
    if (starts[axis].rank() != 0) {
      ops::reject<ShapeError>(x, "{}: expected scalar starts, got {}", operation,
                              to_string(starts[axis].type()));
    }
    starts[axis] =
        clip(from_start(to_i64(operation, starts[axis]), extent), 0, extent - shape[axis]);
  }
  return starts;
}

}  // namespace

Value gather(const Value& x, const std::vector<Value>& indices, const IndexOptions& options) {
  return Places("gather", x, indices, options).read();
}

Value take(const Value& x, const Value& indices, int64_t axis, IndexMode mode) {
  return Places("take", x, {indices}, {axis, mode}).read();
}

Value scatter(const Value& x, const std::vector<Value>& indices, const Operand& updates,
              const IndexOptions& options) {
  return reshape(Places("scatter", x, indices, options).replace(updates), x.shape());
}

Value scatter_add(const Value& x, const std::vector<Value>& indices, const Operand& updates,
                  const IndexOptions& options) {
  return reshape(Places("scatter_add", x, indices, options).add(updates), x.shape());
}

Value take_along_axis(const Value& x, const Value& indices, int64_t axis, IndexMode mode) {
  constexpr std::string_view kName = "take_along_axis";
  axis = ops::resolve_axis(kName, x, axis, x.rank());
  if (indices.rank() != x.rank() ||
      !ops::broadcast_shapes(ops::replace_axes(x.shape(), axis, 1, {1}), indices.shape())) {
    ops::reject<ShapeError>(x, "{}: expected indices that broadcast with {} off axis {}, got {}",
                            kName, to_string(x.type()), axis, to_string(indices.type()));
  }
  std::vector<Value> everywhere(x.rank());
  for (int64_t other = 0; other < x.rank(); ++other) {
    everywhere[other] = other == axis ? indices : ops::positions_along(x, other);
  }
  return Places(kName, x, everywhere, {.mode = mode}).read();
}

Value update_slice(const Value& x, const std::vector<Slice>& ranges, const Operand& update) {
  const Value window = slice(x, ranges);
  Value fitted = fit_update("update_slice", update, x, window.shape());
  if (window.is(x)) return fitted;
  if (window.size() == 0) return x;
  // The transpose of a slice puts its elements back, among zeros.
  const auto put_back = [&](const Value& part) {
    const ir::Call call{ops::kSlice, {}, ir::node_of(window).attributes};
    return ops::kSlice.transpose(call, {&x.type(), 1}, {&part, 1})[0];
  };
  return where(put_back(full(x.graph(), window.shape(), true, DType::Bool)), put_back(fitted), x);
}

Value dynamic_slice(const Value& x, const std::vector<Value>& starts, const Shape& shape) {
  const std::vector<Value> firsts = block_starts("dynamic_slice", x, starts, shape);
  Value block = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == x.extent(axis)) continue;
    const Value positions = firsts[axis] + arange(x.graph(), shape[axis]);
    block = ir::apply(ops::kGather, {block, positions}, {{"axis", axis}});
  }
  return block;
}

Value dynamic_update_slice(const Value& x, const Value& update, const std::vector<Value>& starts) {
  const std::vector<Value> firsts = block_starts("dynamic_update_slice", x, starts, update.shape());
  if (update.size() == 0) return x;
  // Narrows `x` down to the block an axis at a time, then puts each level back in the one before.
  struct Level {
    Value whole;
    Value positions;
    int64_t axis = 0;
  };
  std::vector<Level> levels;
  Value block = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (update.extent(axis) == x.extent(axis)) continue;
    const Value positions = firsts[axis] + arange(x.graph(), update.extent(axis));
    levels.push_back({block, positions, axis});
    block = ir::apply(ops::kGather, {block, positions}, {{"axis", axis}});
  }
  block = ops::to_value("dynamic_update_slice", update, x.dtype(), x);
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    block = ir::apply(ops::kScatterSet, {level->whole, level->positions, block},
                      {{"axis", level->axis}});
  }
  return block.with_weakness(x.is_weak() && update.is_weak());
}

}  // namespace adjoin
