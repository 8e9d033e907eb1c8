// What the CPU's schedules share: how wide a vector is, and how work is cut into tasks.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/target.hpp"
#include "compiler/reads.hpp"
#include "compiler/region.hpp"
#include "kernel/builder.hpp"

namespace adjoin::cpu {

using compiler::Region;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Position;

/// How many of the region's positions along `axis` fill one register.
int register_lanes(const Region& region, int axis, const Target& target);

/// How many of the region's positions make a task that is worth handing to another thread.
int64_t positions_per_task(const Region& region, int lanes);

/// Runs `body` for each of `count` items, in tasks of about `per_task` neighbours.
void parallel_loop(Builder& builder, int64_t count, int64_t per_task,
                   const std::function<void(const Index&)>& body);

/// Runs `body` if `index` equals `value`.
void when_equal(Builder& builder, const Index& index, int64_t value,
                const std::function<void()>& body);

/// Lays vectors along one axis of a region. A pad clamps the addresses of its loads, which would
/// make every vector a gather. So vectors that are clear of the edges, nearly all of them, run a
/// version of the region without those clamps and tests.
class Vectors {
 public:
  /// Gets a version of the region, with the same terms and stores, and a vector of positions.
  using Body = std::function<void(const Region& version, const Position& position)>;

  Vectors(const Region& region, int axis);

  /// Emits `body` for the `lanes` positions that start at `first`.
  void emit(Builder& builder, const Position& first, int lanes, const Body& body) const;

 private:
  bool assume(const compiler::Guard& guard);
  Index unconfined(const Index& index);

  const Region& region_;
  int axis_;
  Region interior_;
  std::vector<compiler::Guard> assumptions_;
};

}  // namespace adjoin::cpu
