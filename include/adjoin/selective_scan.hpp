// Mamba's selective scan: a linear recurrence whose decay and input depend on the step.
#pragma once

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::nn {

struct RecurrenceOptions {
  /// Zeros if absent.
  Value initial_state = {};
  /// Bools, [batch, length]. Where one is true, the state becomes zero before that step.
  Value resets = {};
};

struct RecurrenceResult {
  Value y;
  /// After the last step.
  Value state;
};

/// For each row of the batch and each step, with h a channel and n an element of its state:
///
///     state[h, n] = exp(delta[h] * a[h, n]) * state[h, n] + delta[h] * x[h] * b[n]
///     y[h] = sum over n of c[n] * state[h, n]
///
/// `x` and `delta` are [batch, length, channels], and `a` is [channels, state]. `b` and `c` are
/// both [batch, length, state], or both [batch, length, groups, state], where each group serves a
/// run of neighbouring channels. The state is [batch, channels, state], and at least f32. The
/// operands promote, except that an f32 `a` or initial state does not widen a half `y`.
ADJOIN_API RecurrenceResult selective_scan(const Value& x, const Value& delta, const Value& a,
                                           const Value& b, const Value& c,
                                           const RecurrenceOptions& options = {});

}  // namespace adjoin::nn
