// The operations that communicate, one for each function of a Transport. All are linear, and each
// one's transpose is made of these again, so they have derivatives of every order.
#pragma once

#include <vector>

#include "adjoin/graph.hpp"
#include "distributed/announcement.hpp"

namespace adjoin::distributed {

/// The sums over the ranks of a bucket of f32 or of f64 values, which stay where they lie.
std::vector<Value> all_reduce_step(const std::vector<Value>& bucket, const Origin& origin);
/// The ranks' `x`, along a new first axis.
Value all_gather_step(const Value& x, const Origin& origin);
/// The first axis of `x` has an entry for each rank. That of the result has one from each.
Value all_to_all_step(const Value& x, const Origin& origin);
Value broadcast_step(const Value& x, int root, const Origin& origin);

}  // namespace adjoin::distributed
