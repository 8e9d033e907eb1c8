// Operations that compute nothing, and instead steer transforms, the compiler or the host.

#include <algorithm>

#include "ops/batching.hpp"
#include "ops/elementwise.hpp"
#include "ops/evaluator.hpp"
#include "ops/families.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::ops {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

std::vector<TensorType> infer_unchanged(const ir::OpDef& /*op*/, Types operands,
                                        const ir::Attributes& /*attributes*/) {
  return {operands.begin(), operands.end()};
}

/// One barrier on those of `values` that are not symbolic zeros.
std::vector<Value> barrier_on_nonzero(Values values) {
  std::vector<Value> present;
  for (const Value& value : values) {
    if (value) present.push_back(value);
  }
  present = barrier(present);
  auto next = present.begin();
  std::vector<Value> results;
  for (const Value& value : values) results.push_back(value ? *next++ : Value());
  return results;
}

std::vector<Value> barrier_jvp(const ir::Call& /*call*/, Values /*results*/, Values tangents) {
  return barrier_on_nonzero(tangents);
}

std::vector<Value> barrier_transpose(const ir::Call& /*call*/, Types /*types*/, Values cotangents) {
  return barrier_on_nonzero(cotangents);
}

/// The known operands get a barrier of their own.
std::vector<Value> barrier_split(const ir::Call& call, const std::vector<bool>& is_linear) {
  std::vector<Value> known(call.operands.begin(), call.operands.end());
  std::vector<Value> linear(known.size());
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (is_linear[i]) std::swap(known[i], linear[i]);
  }
  known = barrier_on_nonzero(known);
  linear = barrier_on_nonzero(linear);
  for (std::size_t i = 0; i < known.size(); ++i) {
    if (is_linear[i]) known[i] = linear[i];
  }
  return known;
}

/// For an operation whose result i is operand i.
ir::Batched batch_unchanged(const ir::Call& call, const std::vector<bool>& is_batched,
                            int64_t /*size*/) {
  return {ir::apply_all(call.op, call.operands), is_batched};
}

std::vector<TensorType> infer_callback(const ir::OpDef& /*op*/, Types /*operands*/,
                                       const ir::Attributes& /*attributes*/) {
  return {};
}

void evaluate_callback(const ir::OpDef& /*op*/, std::span<const Array> operands,
                       const ir::Attributes& attributes, std::span<Array> /*results*/) {
  (*attributes.function("function"))(operands);
}

ir::Batched callback_batch(const ir::Call& call, const std::vector<bool>& is_batched,
                           int64_t size) {
  const ir::HostFunction each =
      for_each_member(call.attributes.function("function"), is_batched, size);
  ir::apply_all(call.op, call.operands, {{"function", each}});
  return {};
}

std::vector<Value> decompose_to_operands(const ir::Call& call) {
  return {call.operands.begin(), call.operands.end()};
}

constexpr ir::OpDef kStopGradient{.name = "stop_gradient",
                                  .family = ir::Family::Composite,
                                  .infer = infer_unchanged,
                                  .jvp = zero_jvp,
                                  .decompose = decompose_to_operands,
                                  .batch = batch_unchanged};

}  // namespace

constexpr ir::OpDef kBarrier{.name = "barrier",
                             .family = ir::Family::Opaque,
                             .infer = infer_unchanged,
                             .evaluate = copy_bytes,
                             .jvp = barrier_jvp,
                             .transpose = barrier_transpose,
                             .is_interned = false,
                             .split = barrier_split,
                             .batch = batch_unchanged};

constexpr ir::OpDef kCallback{.name = "callback",
                              .family = ir::Family::Opaque,
                              .infer = infer_callback,
                              .evaluate = evaluate_callback,
                              .has_effect = true,
                              .batch = callback_batch};

OpList control_primitives() { return {&kBarrier, &kCallback}; }

OpList control_composites() { return {&kStopGradient}; }

}  // namespace adjoin::ops

namespace adjoin {

Value stop_gradient(const Value& x) { return ir::apply(ops::kStopGradient, {x}); }

std::vector<Value> barrier(const std::vector<Value>& values) {
  return values.empty() ? values : ir::apply_all(ops::kBarrier, values);
}

void debug::callback(std::function<void(std::span<const Array>)> function,
                     const std::vector<Value>& values) {
  if (!function) fail<ArgumentError>("callback: expected a function, got an empty one");
  const ir::HostFunction shared = std::make_shared<decltype(function)>(std::move(function));
  ir::apply_all(ops::kCallback, values, {{"function", shared}});
}

}  // namespace adjoin
