// Reading and accumulating at positions that are known only at run time.

#include <algorithm>
#include <cstring>

#include "ops/batching.hpp"
#include "ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/tangents.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

void require_indices(const ir::OpDef& op, const TensorType& indices) {
  if (indices.dtype == DType::I64) return;
  fail<DTypeError>("{}: expected i64 indices, got {}", op.name, to_string(indices));
}

// check_index

std::vector<TensorType> infer_check_index(const ir::OpDef& op, Types operands,
                                          const ir::Attributes& /*attributes*/) {
  const TensorType type = elementwise_type(op, operands, 2, Accepts::Numbers);
  require_indices(op, type);
  return {type};
}

void evaluate_check_index(const ir::OpDef& /*op*/, std::span<const Array> operands,
                          const ir::Attributes& /*attributes*/, std::span<Array> results) {
  std::vector<int64_t> indices = widen<int64_t>(operands[0]);
  const std::span<const int64_t> extents = operands[1].span<int64_t>();
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] >= extents[i] || indices[i] < -extents[i]) {
      fail<IndexError>("index {} is outside an axis of extent {}", indices[i], extents[i]);
    }
    if (indices[i] < 0) indices[i] += extents[i];
  }
  narrow(indices, results[0]);
}

// gather and the scatters

TensorType gathered_type(const ir::OpDef& op, const TensorType& x, const TensorType& indices,
                         int64_t axis) {
  require_axis(op, x, axis);
  require_indices(op, indices);
  if (x.shape[axis] == 0) {
    fail<ShapeError>("{}: axis {} must not be empty, got {}", op.name, axis, to_string(x));
  }
  return {replace_axes(x.shape, axis, 1, indices.shape), x.dtype};
}

/// For each element that a gather gives, in order, its offset in the tensor of this `shape`.
std::vector<int64_t> gathered_offsets(const Shape& shape, const Array& indices, int64_t axis) {
  const int64_t outer = element_count({shape.begin(), shape.begin() + axis});
  const int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
  std::vector<int64_t> offsets;
  for (int64_t block = 0; block < outer && inner > 0; ++block) {
    for (const int64_t index : indices.span<int64_t>()) {
      const int64_t row = (block * shape[axis]) + std::clamp<int64_t>(index, 0, shape[axis] - 1);
      for (int64_t i = 0; i < inner; ++i) offsets.push_back((row * inner) + i);
    }
  }
  return offsets;
}

std::vector<TensorType> infer_gather(const ir::OpDef& op, Types operands,
                                     const ir::Attributes& attributes) {
  require_operands(op, operands, 2);
  return {gathered_type(op, operands[0], operands[1], attributes.integer("axis"))};
}

void evaluate_gather(const ir::OpDef& /*op*/, std::span<const Array> operands,
                     const ir::Attributes& attributes, std::span<Array> results) {
  const int64_t width = size_bytes(results[0].dtype());
  const auto* source = static_cast<const std::byte*>(operands[0].data());
  auto* target = static_cast<std::byte*>(results[0].data());
  for (const int64_t offset :
       gathered_offsets(operands[0].shape(), operands[1], attributes.integer("axis"))) {
    std::memcpy(target, source + (offset * width), width);
    target += width;
  }
}

std::vector<Value> gather_transpose(const ir::Call& call, Types types, Values cotangents) {
  const Value zeros = full(cotangents[0].graph(), types[0].shape, 0, types[0].dtype);
  return {ir::apply(kScatterAdd, {zeros, call.operands[1], cotangents[0]}, call.attributes), {}};
}

std::vector<TensorType> infer_scatter(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  require_operands(op, operands, 3);
  require_same_dtype(op, operands[0], operands[2]);
  const TensorType base = &op == &kScatterSet
                              ? operands[0]
                              : elementwise_type(op, operands.first(1), 1, Accepts::Numbers);
  const TensorType updates = gathered_type(op, base, operands[1], attributes.integer("axis"));
  if (operands[2] != updates) {
    fail<ShapeError>("{}: expected updates of {}, got {}", op.name, to_string(updates),
                     to_string(operands[2]));
  }
  return {base};
}

void evaluate_scatter_add(const ir::OpDef& /*op*/, std::span<const Array> operands,
                          const ir::Attributes& attributes, std::span<Array> results) {
  const std::vector<int64_t> offsets =
      gathered_offsets(operands[0].shape(), operands[1], attributes.integer("axis"));
  dispatch_wrapping(results[0].dtype(), [&]<class Wide>(Wide) {
    std::vector<Wide> totals = widen<Wide>(operands[0]);
    const std::vector<Wide> updates = widen<Wide>(operands[2]);
    for (std::size_t i = 0; i < offsets.size(); ++i) totals[offsets[i]] += updates[i];
    narrow(totals, results[0]);
  });
}

std::vector<Value> scatter_add_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  return {
      cotangents[0], {}, ir::apply(kGather, {cotangents[0], call.operands[1]}, call.attributes)};
}

void evaluate_scatter_set(const ir::OpDef& /*op*/, std::span<const Array> operands,
                          const ir::Attributes& attributes, std::span<Array> results) {
  const int64_t width = size_bytes(results[0].dtype());
  const auto* update = static_cast<const std::byte*>(operands[2].data());
  auto* target = static_cast<std::byte*>(results[0].data());
  std::copy_n(static_cast<const std::byte*>(operands[0].data()), results[0].size_bytes(), target);
  for (const int64_t offset :
       gathered_offsets(operands[0].shape(), operands[1], attributes.integer("axis"))) {
    std::memcpy(target + (offset * width), update, width);
    update += width;
  }
}

std::vector<Value> scatter_set_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  const Value& indices = call.operands[1];
  const Value replaced = ir::apply(kGather, {cotangents[0], indices}, call.attributes);
  return {ir::apply(kScatterSet, {cotangents[0], indices, zeros_like(replaced)}, call.attributes),
          {},
          replaced};
}

/// Batched `indices` into an axis of this `extent`, as indices into that axis merged with the
/// batch.
Value merged_indices(const Value& indices, int64_t extent) {
  const int64_t size = indices.extent(0);
  const Value starts = arange(indices.graph(), size) * extent;
  return minimum(maximum(indices, 0), extent - 1) +
         reshape(starts, prepend(size, Shape(indices.rank() - 1, 1)));
}

ir::Batched gather_batch(const ir::Call& call, const std::vector<bool>& is_batched,
                         int64_t /*size*/) {
  const int64_t axis = call.attributes.integer("axis");
  Value x = call.operands[0];
  Value indices = call.operands[1];
  if (!is_batched[1]) return all_batched({ir::apply(kGather, {x, indices}, {{"axis", axis + 1}})});
  if (is_batched[0]) {
    indices = merged_indices(indices, x.extent(axis + 1));
    x = with_axes_merged(with_axis_moved(x, 0, axis), axis);
  }
  return all_batched({with_axis_moved(ir::apply(kGather, {x, indices}, call.attributes), axis, 0)});
}

ir::Batched scatter_batch(const ir::Call& call, const std::vector<bool>& is_batched, int64_t size) {
  const int64_t axis = call.attributes.integer("axis");
  const std::vector<Value> operands = batched_operands(call, is_batched, size);
  if (!is_batched[1]) {
    return all_batched(
        {ir::apply(call.op, {operands[0], call.operands[1], operands[2]}, {{"axis", axis + 1}})});
  }
  const Value base = with_axis_moved(operands[0], 0, axis);
  const Value totals =
      ir::apply(call.op,
                {with_axes_merged(base, axis), merged_indices(operands[1], base.extent(axis + 1)),
                 with_axis_moved(operands[2], 0, axis)},
                call.attributes);
  return all_batched({with_axis_moved(reshape(totals, base.shape()), axis, 0)});
}

}  // namespace

constexpr ir::OpDef kCheckIndex{.name = "check_index",
                                .family = ir::Family::Elementwise,
                                .infer = infer_check_index,
                                .evaluate = evaluate_check_index};

constexpr ir::OpDef kGather{.name = "gather",
                            .family = ir::Family::Assembly,
                            .infer = infer_gather,
                            .evaluate = evaluate_gather,
                            .jvp = linear_jvp,
                            .transpose = gather_transpose,
                            .batch = gather_batch};

constexpr ir::OpDef kScatterAdd{.name = "scatter_add",
                                .family = ir::Family::Opaque,
                                .infer = infer_scatter,
                                .evaluate = evaluate_scatter_add,
                                .jvp = linear_jvp,
                                .transpose = scatter_add_transpose,
                                .batch = scatter_batch};

constexpr ir::OpDef kScatterSet{.name = "scatter_set",
                                .family = ir::Family::Opaque,
                                .infer = infer_scatter,
                                .evaluate = evaluate_scatter_set,
                                .jvp = linear_jvp,
                                .transpose = scatter_set_transpose,
                                .batch = scatter_batch};

OpList indexing_primitives() { return {&kCheckIndex, &kGather, &kScatterAdd, &kScatterSet}; }

}  // namespace adjoin::ops
