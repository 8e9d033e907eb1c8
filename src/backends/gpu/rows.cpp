// The schedule of regions with a row: reductions, and the work before and after them.
#include <map>
#include <vector>

#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Point;
using compiler::Region;
using compiler::RowPass;
using compiler::Term;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Position;

/// How many vectors of a row a thread should take: loads in flight hide each other's latency.
constexpr int64_t kVectorsPerThread = 4;
/// A thread with more vectors than this loops over them, and keeps none in registers.
constexpr int64_t kMostUnrolled = 8;

/// How the threads of one row share it: thread t takes vectors t, t + threads, and so on.
struct Team {
  int threads = 1;
  int lanes = 1;
};

int64_t rows_of(const Region& region) {
  return element_count(region.extents) / region.extents.back();
}

Team choose_team(const Region& region, const Target& target) {
  if (region.accumulates()) return {};
  const int row = region.row_axis();
  const int64_t length = region.extents[row];
  const bool is_column = row > 0 && region.is_smoother_along(smoothest_axis(region, row), row);
  if (is_column && length <= kLongestLoneRow) return {};

  const int lanes = lanes_along(region, row, target);
  const int64_t wanted = divide_up(length / lanes, kVectorsPerThread);
  return {power_of_two_covering(wanted, 1, target.workgroup_threads), lanes};
}

class RowEmitter {
 public:
  /// `thread` ranges over the workgroup.
  RowEmitter(Builder& builder, const Region& region, Team team, const Index& thread,
             StoreGuard guard, const Target& target)
      : builder_(builder),
        region_(region),
        target_(target),
        team_(team),
        guard_(std::move(guard)),
        vectors_(region.extents.back() / team.lanes),
        threads_(thread.range().high + 1),
        thread_(thread),
        member_(thread % team.threads) {}

  /// The workgroup's teams take a row each, from `first_row` on.
  void emit(const Index& first_row) {
    Point row = enter_row(first_row);
    const compiler::RowPlan plan = compiler::plan_row(region_);
    for (const RowPass& pass : plan.passes) sweep(row, pass);
    if (plan.row_stores.empty()) return;
    store_where(is_real_row_ & builder_.inside(member_, 1), row, plan.row_stores);
  }

  /// Emits these `loads` for the same rows, ahead of `emit`.
  void start_loads(const Index& first_row, std::span<const int> loads) {
    const Point row = enter_row(first_row);
    for (int64_t step = 0; step < divide_up(vectors_, team_.threads); ++step) {
      Point point = point_of(row, vector_at(step));
      for (const int term : loads) point.value(term);
    }
  }

 private:
  Point enter_row(const Index& first_row) {
    const Shape outer(region_.extents.begin(), region_.extents.end() - 1);
    const Share share(builder_, first_row + (thread_ / team_.threads), element_count(outer));
    is_real_row_ = share.is_real;
    Position position = position_in(outer, smoothest_axis(region_, region_.row_axis()), share.item);
    position.emplace_back(0);
    return {region_, builder_, std::move(position)};
  }

  Share vector_at(const Index& step) const {
    return {builder_, (step * team_.threads) + member_, vectors_};
  }

  Point point_of(const Point& row, const Share& vector) const {
    return row.along_row((vector.item * team_.lanes) + builder_.lanes(team_.lanes));
  }

  /// A thread's values of the terms that later passes reuse, at one of its vectors.
  using Kept = std::map<int, Expr>;

  void sweep(Point& row, const RowPass& pass) {
    for (const int term : pass.invariants) row.value(term);
    std::vector<kernel::Variable> partials;
    for (const int term : pass.reductions) {
      partials.emplace_back(splat(reduction_identity(builder_, region_.terms[term]), team_.lanes));
    }

    const int64_t steps = divide_up(vectors_, team_.threads);
    if (steps <= kMostUnrolled && region_.cost() <= kMostRepeatedCost) {
      kept_.resize(steps);
      for (int64_t step = 0; step < steps; ++step) visit(row, pass, step, partials, &kept_[step]);
    } else {
      builder_.loop(0, steps,
                    [&](const Index& step) { visit(row, pass, step, partials, nullptr); });
    }

    for (std::size_t i = 0; i < partials.size(); ++i) {
      const int term = pass.reductions[i];
      row.define(term, combine_in_team(region_.terms[term], partials[i].get()));
    }
  }

  /// Does a pass's work on this thread's vector number `step`.
  void visit(const Point& row, const RowPass& pass, const Index& step,
             const std::vector<kernel::Variable>& partials, Kept* kept) {
    const Share vector = vector_at(step);
    Point point = point_of(row, vector);
    if (kept != nullptr) {
      for (const int term : pass.reused) point.define(term, kept->at(term));
      for (const int term : pass.kept) (*kept)[term] = point.value(term);
    }

    for (std::size_t i = 0; i < partials.size(); ++i) {
      const Term& reduction = region_.terms[pass.reductions[i]];
      const Expr before = partials[i].get();
      const Expr operand = splat(point.value(reduction.operands[0]), team_.lanes);
      partials[i].set(select(vector.is_real, reduction_step(reduction, before, operand), before));
    }

    if (pass.stores.empty()) return;
    // Outside the branch, the loads of all of a thread's vectors can be in flight together.
    for (const compiler::Store* store : pass.stores) point.value(store->term);
    store_where(is_real_row_ & vector.is_real, point, pass.stores);
  }

  void store_where(Expr condition, Point& point,
                   const std::vector<const compiler::Store*>& stores) {
    builder_.when(condition, [&] {
      for (const compiler::Store* store : stores) {
        if (guard_) {
          builder_.when(guard_(*store), [&] { Point(point).store(*store); });
        } else {
          point.store(*store);
        }
      }
    });
  }

  /// The whole row's result, in every thread of its team.
  Expr combine_in_team(const Term& reduction, Expr partial) {
    const auto combine = [&](Expr a, Expr b) { return reduction_step(reduction, a, b); };
    const int subgroup = target_.subgroup_threads;
    const Expr value = combine_in_subgroup(reduce_lanes(partial, combine),
                                           std::min(team_.threads, subgroup), combine);
    if (team_.threads <= subgroup) return value;

    // Each reduction has memory of its own, so one barrier is enough.
    const int shared =
        builder_.allocate(kernel::Buffer::Space::Shared, value.dtype(), threads_ / subgroup);
    builder_.when(builder_.inside(thread_ % subgroup, 1),
                  [&] { builder_.store(shared, thread_ / subgroup, value); });
    builder_.barrier();
    const int subgroups = team_.threads / subgroup;
    const Index first = (thread_ / team_.threads) * subgroups;
    return reduce_lanes(builder_.load(shared, first + builder_.lanes(subgroups)), combine);
  }

  Builder& builder_;
  const Region& region_;
  const Target& target_;
  Team team_;
  StoreGuard guard_;
  int64_t vectors_;
  int64_t threads_;
  Index thread_;
  Index member_;
  Expr is_real_row_;
  std::vector<Kept> kept_;
};

}  // namespace

void emit_rows(Builder& builder, const Region& region, const Target& target) {
  const Team team = choose_team(region, target);
  const int threads = std::max(team.threads, kUsualThreads);
  const int teams = threads / team.threads;
  const Index task = builder.tasks(divide_up(rows_of(region), teams));
  RowEmitter(builder, region, team, builder.threads(threads), nullptr, target).emit(task * teams);
}

void emit_rows_after(Builder& builder, const Region& region, const Index& first, int64_t count,
                     const Index& thread, const std::function<void()>& prepare, int64_t spare_bytes,
                     const Target& target) {
  const int64_t threads = thread.range().high + 1;
  const int64_t length = region.extents.back();
  const int lanes = lanes_along(region, region.row_axis(), target);
  const Team team{power_of_two_covering(divide_up(length / lanes, kVectorsPerThread),
                                        static_cast<int>(threads / count), target.subgroup_threads),
                  lanes};
  const int64_t teams = threads / team.threads;
  RowEmitter rows(builder, region, team, thread, nullptr, target);
  const int64_t steps = divide_up(length / lanes, team.threads);
  if (steps > kMostUnrolled || region.cost() * steps > kMostRepeatedCost) {
    prepare();
    builder.loop(0, count / teams, [&](const Index& round) { rows.emit(first + (round * teams)); });
    return;
  }

  // What every row loads goes first, since it is loaded once.
  for (const bool differs : {false, true}) {
    const std::vector<int> loads = plain_loads(builder, region, 0, differs);
    int64_t bytes = 0;
    for (const int term : loads) bytes += steps * lanes * size_bytes(region.terms[term].dtype);
    for (int64_t row = 0; row < (differs ? count : 1) && bytes <= spare_bytes; row += teams) {
      rows.start_loads(first + row, loads);
      spare_bytes -= bytes;
    }
  }
  prepare();
  for (int64_t row = 0; row < count; row += teams) rows.emit(first + row);
}

void emit_rows_in_workgroup(Builder& builder, const Region& region, const Index& thread,
                            const StoreGuard& guard, const Target& target) {
  const auto threads = static_cast<int>(thread.range().high + 1);
  const int lanes = lanes_along(region, region.row_axis(), target);
  const int most = threads / power_of_two_covering(rows_of(region), 1, threads);
  const Team team{power_of_two_covering(region.extents.back() / lanes, 1, most), lanes};
  RowEmitter(builder, region, team, thread, guard, target).emit(0);
}

}  // namespace adjoin::gpu
