// Operations that compute nothing, and instead steer transforms, the compiler or the host.

#include <algorithm>

#include "ops/elementwise.hpp"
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

void evaluate_barrier(const ir::OpDef& /*op*/, std::span<const Array> operands,
                      const ir::Attributes& /*attributes*/, std::span<Array> results) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::copy_n(static_cast<const std::byte*>(operands[i].data()), operands[i].size_bytes(),
                static_cast<std::byte*>(results[i].data()));
  }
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

std::vector<TensorType> infer_callback(const ir::OpDef& /*op*/, Types /*operands*/,
                                       const ir::Attributes& /*attributes*/) {
  return {};
}

void evaluate_callback(const ir::OpDef& /*op*/, std::span<const Array> operands,
                       const ir::Attributes& attributes, std::span<Array> /*results*/) {
  (*attributes.function("function"))(operands);
}

std::vector<Value> decompose_to_operands(const ir::Call& call) {
  return {call.operands.begin(), call.operands.end()};
}

constexpr ir::OpDef kStopGradient{.name = "stop_gradient",
                                  .family = ir::Family::Composite,
                                  .infer = infer_unchanged,
                                  .jvp = zero_jvp,
                                  .decompose = decompose_to_operands};

}  // namespace

constexpr ir::OpDef kBarrier{.name = "barrier",
                             .family = ir::Family::Opaque,
                             .infer = infer_unchanged,
                             .evaluate = evaluate_barrier,
                             .jvp = barrier_jvp,
                             .transpose = barrier_transpose,
                             .is_interned = false};

constexpr ir::OpDef kCallback{.name = "callback",
                              .family = ir::Family::Opaque,
                              .infer = infer_callback,
                              .evaluate = evaluate_callback,
                              .has_effect = true};

OpList control_primitives() { return {&kBarrier, &kCallback}; }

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
