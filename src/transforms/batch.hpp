// Batching: each operation's batch rule, applied in order.
#pragma once

#include <cstdint>

#include "ir/op.hpp"

namespace adjoin::transforms {

/// `type`, with a first axis of extent `size`.
TensorType batched_type(const TensorType& type, std::int64_t size);

/// Adds `source`, for a batch of `size`, to `target`. `leaves` stand for `ir::leaves_of(source)`.
/// What depends on no batched leaf is computed once. Throws UnsupportedError if a rule is missing.
ir::Batched batch(const Graph& target, const Graph& source, const ir::Batched& leaves,
                  std::int64_t size);

}  // namespace adjoin::transforms
