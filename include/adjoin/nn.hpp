// Neural-network operations. A back end runs each with a tuned kernel, or fuses its definition.
#pragma once

#include <cstdint>
#include <optional>

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::nn {

/// Its derivative at 0 is 0.
ADJOIN_API Value relu(const Value& x);
/// `approximate` picks the tanh form.
ADJOIN_API Value gelu(const Value& x, bool approximate = false);
ADJOIN_API Value sigmoid(const Value& x);
ADJOIN_API Value silu(const Value& x);
ADJOIN_API Value softplus(const Value& x);

ADJOIN_API Value softmax(const Value& x, std::int64_t axis = -1);
ADJOIN_API Value log_softmax(const Value& x, std::int64_t axis = -1);
ADJOIN_API Value logsumexp(const Value& x, std::int64_t axis = -1, bool keepdims = false);

/// Both normalise the last axis. `scale` and `bias` are optional.
ADJOIN_API Value layer_norm(const Value& x, const Value& scale = {}, const Value& bias = {},
                            double eps = 1e-5);
ADJOIN_API Value rms_norm(const Value& x, const Value& scale = {}, double eps = 1e-6);

struct AttentionOptions {
  /// Boolean, broadcast to [batch, heads, queries, keys]. True means attend.
  Value mask = {};
  /// Added to the scaled scores, and broadcast like `mask`.
  Value bias = {};
  /// Query i attends to keys 0 to i.
  bool causal = false;
  /// Query i attends to keys i - window to i + window.
  std::optional<std::int64_t> window = std::nullopt;
  /// 1 / sqrt(width) if absent.
  std::optional<double> scale = std::nullopt;
};

/// softmax(scale * q kᵀ + bias) v, on [batch, heads, length, width]. A query whose keys are all
/// masked, or all have a score of minus infinity, gives zeros.
ADJOIN_API Value attention(const Value& q, const Value& k, const Value& v,
                           const AttentionOptions& options = {});

}  // namespace adjoin::nn
