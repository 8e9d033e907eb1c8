#include "ops/batching.hpp"

#include <numeric>
#include <utility>

#include "adjoin/ops.hpp"
#include "ir/graph.hpp"

namespace adjoin::ops {
namespace {

Array member_of(const Array& batch, std::int64_t index) {
  TensorType type{Shape(batch.shape().begin() + 1, batch.shape().end()), batch.dtype()};
  void* const first = static_cast<std::byte*>(batch.data()) + (index * size_bytes(type));
  return Array::borrow(std::move(type), first, Device::cpu(), std::make_shared<Array>(batch));
}

}  // namespace

std::vector<std::int64_t> prepend(std::int64_t first, std::vector<std::int64_t> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Axes after_batch(Axes axes) {
  for (std::int64_t& axis : axes) ++axis;
  return axes;
}

Value repeat_for_batch(const Value& x, std::int64_t size) {
  return broadcast_to(x, prepend(size, x.shape()));
}

Value with_axis_moved(const Value& x, std::int64_t from, std::int64_t to) {
  Axes permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return permute_dims(x, permutation);
}

Value with_axes_merged(const Value& x, std::int64_t axis) {
  Shape shape = x.shape();
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

std::vector<Value> batched_operands(const ir::Call& call, const std::vector<bool>& is_batched,
                                    std::int64_t size) {
  std::vector<Value> operands(call.operands.begin(), call.operands.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!is_batched[i]) operands[i] = repeat_for_batch(operands[i], size);
  }
  return operands;
}

ir::Batched all_batched(std::vector<Value> values) {
  std::vector<bool> is_batched(values.size(), true);
  return {std::move(values), std::move(is_batched)};
}

ir::HostFunction for_each_member(ir::HostFunction function, std::vector<bool> is_batched,
                                 std::int64_t size) {
  return std::make_shared<ir::HostFunction::element_type>([function = std::move(function),
                                                           is_batched = std::move(is_batched),
                                                           size](std::span<const Array> batches) {
    std::vector<Array> arrays(batches.begin(), batches.end());
    for (std::int64_t index = 0; index < size; ++index) {
      for (std::size_t i = 0; i < arrays.size(); ++i) {
        if (i >= is_batched.size() || is_batched[i]) arrays[i] = member_of(batches[i], index);
      }
      (*function)(arrays);
    }
  });
}

ir::Batched batch_leading_axes(const ir::Call& call, const std::vector<bool>& is_batched,
                               std::int64_t size) {
  return all_batched(
      ir::apply_all(call.op, batched_operands(call, is_batched, size), call.attributes));
}

ir::Batched batch_along_axis(const ir::Call& call, const std::vector<bool>& is_batched,
                             std::int64_t size) {
  const ir::Attributes attributes =
      call.attributes.with("axis", call.attributes.integer("axis") + 1);
  return batch_leading_axes({call.op, call.operands, attributes}, is_batched, size);
}

ir::Batched batch_into_first_axis(const ir::Call& call, const std::vector<bool>& is_batched,
                                  std::int64_t size) {
  std::vector<Value> operands = batched_operands(call, is_batched, size);
  for (Value& operand : operands) operand = with_axes_merged(operand, 0);
  std::vector<Value> results = ir::apply_all(call.op, operands, call.attributes);
  for (Value& result : results) {
    Shape shape = result.shape();
    shape[0] /= size;
    result = reshape(result, prepend(size, shape));
  }
  return all_batched(std::move(results));
}

}  // namespace adjoin::ops
