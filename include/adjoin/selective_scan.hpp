// Mamba's selective scan: a linear recurrence whose decay and input depend on the step.
#pragma once

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::nn {

struct SelectiveScanOptions {
  /// [batch, channels, state]. Zeros if absent.
  Value initial_state = {};
  /// Bools, [batch, length]. Where one is true, the state becomes zero before that step.
  Value resets = {};
};

struct SelectiveScanResult {
  /// [batch, length, channels]
  Value y;
  /// [batch, channels, state], after the last step. It is f32 where `y` is f16 or bf16.
  Value state;
};

/// For each row of the batch and each step, with h a channel and n an element of its state:
///
///     state[h, n] = exp(delta[h] * a[h, n]) * state[h, n] + delta[h] * x[h] * b[n]
///     y[h] = sum over n of c[n] * state[h, n]
///
/// `x` and `delta` are [batch, length, channels], and `a` is [channels, state]. `b` and `c` are
/// both [batch, length, state], or both [batch, length, groups, state], where each group serves a
/// run of neighbouring channels. The operands promote, except that an f32 `a` or initial state does
/// not widen a half `y`.
ADJOIN_API SelectiveScanResult selective_scan(const Value& x, const Value& delta, const Value& a,
                                              const Value& b, const Value& c,
                                              const SelectiveScanOptions& options = {});

}  // namespace adjoin::nn
