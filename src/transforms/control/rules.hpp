// The transform rules of loops and of `cond`: see ir::OpDef.
#pragma once

#include "transforms/control/nodes.hpp"

namespace adjoin::transforms {

std::vector<Value> loop_jvp(const ir::Call& call, std::span<const Value> tangents);
std::vector<Value> loop_split(const ir::Call& call, const Flags& is_linear);
std::vector<Value> loop_transpose(const ir::Call& call, std::span<const TensorType> types,
                                  std::span<const Value> cotangents);
ir::Batched loop_batch(const ir::Call& call, const Flags& is_batched, std::int64_t size);

std::vector<Value> cond_jvp(const ir::Call& call, std::span<const Value> tangents);
std::vector<Value> cond_split(const ir::Call& call, const Flags& is_linear);
std::vector<Value> cond_transpose(const ir::Call& call, std::span<const TensorType> types,
                                  std::span<const Value> cotangents);
ir::Batched cond_batch(const ir::Call& call, const Flags& is_batched, std::int64_t size);

}  // namespace adjoin::transforms
