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
  /// An integer, or one for each of the batch, clamped to [0, keys]. `causal` and `window` take
  /// query i to be at position offset + i, as after `offset` cached keys. Keys that are out of
  /// reach cost no time, but must be finite.
  Value offset = {};
};

/// softmax(scale * q kᵀ + bias) v, on [batch, heads, length, width]. A query whose keys are all
/// masked, or all have a score of minus infinity, gives zeros. `k` and `v` may have fewer heads
/// than `q`: each then serves a run of neighbouring query heads.
ADJOIN_API Value attention(const Value& q, const Value& k, const Value& v,
                           const AttentionOptions& options = {});

struct RopeOptions {
  /// Broadcast to all but the last axis. 0, 1, ... along the length if absent.
  Value positions = {};
  double base = 10000;
  /// Pair i is elements 2i and 2i + 1, and not i and i + width / 2.
  bool interleaved = false;
};

/// Rotary position embedding of [..., length, width]: turns pair i of each row by the angle
/// position * base^(-2i / width).
ADJOIN_API Value rope(const Value& x, const RopeOptions& options = {});

/// Normalises [batch, channels, ...] over each of `groups` runs of channels, together with the
/// axes after them. `scale` and `bias` are optional, and have an element for each channel.
ADJOIN_API Value group_norm(const Value& x, std::int64_t groups, const Value& scale = {},
                            const Value& bias = {}, double eps = 1e-5);

/// The product of a mixture of experts. The first `group_sizes[0]` rows of `x` [rows, depth] are
/// multiplied by `weights[0]` [depth, columns], the next `group_sizes[1]` by `weights[1]`, and so
/// on. Rows left over give zeros. A negative size, or too large a total, is an IndexError.
ADJOIN_API Value grouped_matmul(const Value& x, const Value& weights, const Value& group_sizes);

enum class Reduction : std::uint8_t { Mean, Sum, None };

struct CrossEntropyOptions {
  /// Rows with this label have no loss and no gradient, and the mean does not count them.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  /// The mean of no rows is 0.
  Reduction reduction = Reduction::Mean;
};

/// -log softmax(logits)[label], for logits [..., classes] and integer labels [...]. A label outside
/// [0, classes) makes the run throw IndexError.
ADJOIN_API Value cross_entropy(const Value& logits, const Value& labels,
                               const CrossEntropyOptions& options = {});

/// Zeroes each element with probability `rate`, and divides the others by 1 - rate. `key` is from
/// adjoin/random.hpp.
ADJOIN_API Value dropout(const Value& key, const Value& x, double rate);

}  // namespace adjoin::nn
