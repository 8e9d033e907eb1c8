// Layers that carry a state along a sequence: see docs/selective-scan.md. Each gives the same
// results whether a sequence comes whole or in pieces, if each piece starts from the last state.
#pragma once

#include <optional>

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/selective_scan.hpp"

namespace adjoin::nn {

/// Convolves each channel of `x` [batch, length, channels] with its row of `weights` [channels,
/// window], whose last element meets the present step. `bias` is optional, and is [channels]. The
/// state is [batch, window - 1, channels]: the inputs that later steps will see, oldest first.
ADJOIN_API RecurrenceResult causal_conv(const Value& x, const Value& weights,
                                        const Value& bias = {},
                                        const RecurrenceOptions& options = {});

/// Matrices are [outputs, inputs], as PyTorch stores them.
struct MambaWeights {
  /// [2 * channels, width]. The first half gives the scan's input, and the second its gate.
  Value in_projection;
  /// [channels, window]
  Value conv;
  /// [rank + 2 * state, channels]. Gives delta's low-rank form, then b, then c.
  Value scan_projection;
  /// [channels, rank]
  Value delta_projection;
  /// [channels]
  Value delta_bias;
  /// [channels, state]. The scan's `a` is minus its exponential.
  Value a_log;
  /// [channels]. How much of the scan's input is added to its result.
  Value skip;
  /// [width, channels]
  Value out_projection;

  // Optional, with an element for each output.
  Value in_bias = {};
  Value conv_bias = {};
  Value out_bias = {};
};

/// The states of `causal_conv` and of `selective_scan`. An absent one is zeros.
struct MambaState {
  Value conv = {};
  Value scan = {};
};

struct MambaOptions {
  MambaState initial_state = {};
  /// As in RecurrenceOptions.
  Value resets = {};
};

struct MambaResult {
  Value y;
  MambaState state;
};

/// Mamba's mixer (Gu and Dao, 2023), from [batch, length, width] to the same. The norm before it
/// and the residual around it are the caller's.
ADJOIN_API MambaResult mamba_block(const Value& x, const MambaWeights& weights,
                                   const MambaOptions& options = {});

/// The recurrence of Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024). For each head and step:
///
///     state = exp(log_decay) * state
///     state = state + outer(k, beta * (v - k @ state))
///     y = scale * q @ state
///
/// `q` and `k` are [batch, length, heads, key width], `v` is [batch, length, heads, value width],
/// and `log_decay` and `beta` are [batch, length, heads]. The state is [batch, heads, key width,
/// value width]. `scale` is 1 / sqrt(key width) if absent. Keys of length 1 keep the state bounded.
ADJOIN_API RecurrenceResult gated_delta_rule(const Value& q, const Value& k, const Value& v,
                                             const Value& log_decay, const Value& beta,
                                             const RecurrenceOptions& options = {},
                                             std::optional<double> scale = std::nullopt);

}  // namespace adjoin::nn
