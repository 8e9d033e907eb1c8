// What the CPU's schedules share: how wide a vector is, and how work is cut into tasks.
#pragma once

#include <functional>

#include "backends/cpu/target.hpp"
#include "compiler/dynamic_indices.hpp"
#include "compiler/region.hpp"
#include "kernel/builder.hpp"

namespace adjoin::cpu {

using compiler::DynamicIndices;
using compiler::Region;
using kernel::Builder;
using kernel::Expr;
using kernel::Extent;
using kernel::Index;
using kernel::Position;

inline constexpr int64_t kCacheLineBytes = 64;
/// A smaller buffer is likely to be in a core's own caches already.
inline constexpr int64_t kFewestStreamBytes = 1 << 19;

/// How many of the region's positions along `axis` fill one register.
int register_lanes(const Region& region, int axis, const Target& target);

/// How many of the region's positions make a task that is worth handing to another thread.
int64_t positions_per_task(const Region& region, int lanes);

/// Runs `body` for each of `count` items, in tasks of about `per_task` neighbours.
void parallel_loop(Builder& builder, const Extent& count, const Extent& per_task,
                   const std::function<void(const Index&)>& body);

/// Runs `body` for vectors of positions that cover [0, count).
void for_each_vector(Builder& builder, int64_t count, int lanes,
                     const std::function<void(const Index&)>& body);

/// Runs `body` for vectors that cover the last `count % lanes` of `count` positions, if there are
/// any. That is one vector; or, so that the code suits any dynamic count, single positions.
void for_the_rest(Builder& builder, const Extent& count, int lanes,
                  const std::function<void(const Index& first, int lanes)>& body);

/// Runs `body` if `index` equals `value`.
void when_equal(Builder& builder, const Index& index, const Extent& value,
                const std::function<void()>& body);

/// Gets a version of a region, with the same terms and stores, and a vector of its positions.
using VectorBody = std::function<void(const Region& version, const Position& position)>;

/// Emits `body` for the `lanes` positions along `axis` that start at `first`.
///
/// A pad clamps its addresses and a reshape wraps them, which would make every access a gather. So
/// vectors that meet no edge, nearly all of them, run a version of the region that has none.
void emit_vector(Builder& builder, const Region& region, int axis, const Position& first, int lanes,
                 const VectorBody& body);

/// As `emit_vector`, but only for a vector that meets no edge. Returns whether this one is such.
Expr emit_interior(Builder& builder, const Region& region, int axis, const Position& first,
                   int lanes, const VectorBody& body);

/// In a large region, fetches what `lanes` positions along the last axis will load from `loads` on,
/// and store from `stores` on. Only buffers that stream from memory in order are fetched.
void prefetch_streams(Builder& builder, const Region& region, const Position& loads,
                      const Position& stores, int lanes);

/// The `lanes` positions along `axis` that start at `first`.
Position spread(Builder& builder, Position first, int axis, int lanes);

}  // namespace adjoin::cpu
