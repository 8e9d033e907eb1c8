// Attention on the CPU, a chunk of keys at a time, so that the score matrix is never stored.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

void schedule_attention(Builder& builder, const compiler::Fusion& fusion, const Target& target);

/// Emits nothing and returns false unless a fixed number of queries would leave most lanes idle,
/// and the rows of k and v are contiguous, those of k in whole vectors.
bool schedule_few_queries(Builder& builder, const compiler::Fusion& fusion, const Target& target);

/// Its scratch memory is linear in the number of keys.
void schedule_attention_gradient(Builder& builder, const compiler::Fusion& fusion,
                                 const Target& target);

}  // namespace adjoin::cpu
