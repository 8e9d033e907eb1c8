// Reductions over the ranks, made of steps. A transport only sums f32 and f64. For all else, each
// rank is sent one part of every operand and reduces it with an ordinary kernel, so that halves,
// NaN and ties are treated as they are everywhere, and every device has every dtype.
#pragma once

#include "adjoin/distributed.hpp"
#include "distributed/steps.hpp"

namespace adjoin::distributed {

/// The values of `bucket` have one dtype, and travel together.
std::vector<Value> reduce_everywhere(const std::vector<Value>& bucket, Reduction reduction,
                                     const Origin& origin);

/// This rank's entry of the reduction of `x`, whose first axis has one for each rank.
Value reduce_own_part(const Value& x, Reduction reduction, const Origin& origin);

}  // namespace adjoin::distributed
