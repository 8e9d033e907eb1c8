#include <algorithm>
#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "backends/cpu/schedules/regions.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::cpu {
namespace {

using compiler::Point;
using compiler::RowPass;
using compiler::Term;
using kernel::Variable;

/// A pass of at most this many instructions is bound by the latency of its accumulators, and so
/// works on four registers at a time. Others work on two.
constexpr int64_t kLightPass = 12;
/// So is one with a single elementary function of f64, by that function's long chain. Those of f32
/// lose more by spilling. Only a long row repays the time to compile twice the code.
constexpr int64_t kSingleChainPass = 48;
constexpr int64_t kLongRow = 512;
/// Registers of neighbouring rows that are walked together: two cache lines with AVX2.
constexpr int kRegistersAcrossRows = 4;
/// How much of a strided row is walked at a time, if its elements are independent. The processor
/// follows that many streams of memory.
constexpr int64_t kStretchAcrossRows = 8;

std::vector<Expr> values_of(const std::vector<Variable>& variables) {
  std::vector<Expr> values;
  values.reserve(variables.size());
  for (const Variable& variable : variables) values.push_back(variable.get());
  return values;
}

/// Emits the passes over one row, or over a vector of rows.
class RowProgram {
 public:
  /// `row_lanes` is the most rows that are computed at once.
  RowProgram(Builder& builder, const Region& region, int row_lanes)
      : builder_(builder),
        region_(region),
        plan_(compiler::plan_row(region)),
        row_lanes_(row_lanes),
        length_(DynamicIndices(builder, region).extent(region.row_axis())) {
    for (const RowPass& pass : plan_.passes) {
      for (const int term : pass.kept) {
        scratch_[term] = builder.allocate(kernel::Buffer::Space::Private, region.terms[term].dtype,
                                          room() * row_lanes);
      }
      if (busiest_ == nullptr || cost_of(pass) > cost_of(*busiest_)) busiest_ = &pass;
    }
  }

  /// One row, in vectors of `narrow` lanes or a multiple.
  void along(Position position, int narrow) {
    run(region_, position, [&](const RowPass& pass, Point& row) {
      std::vector<Expr> totals(pass.reductions.size());
      Extent done = 0;
      const auto sweep = [&](int lanes) {
        const Extent count = (length_ - done) / std::max(lanes, 1);
        if (count.is_surely(0)) return;
        const std::vector<Variable> partials = accumulators(pass, lanes);
        builder_.loop(0, count.index(), [&](const Index& vector) {
          position.back() = (vector * lanes) + done.index();
          const Index slot = position.back() + builder_.lanes(lanes);
          if (&pass == busiest_) prefetch(position, lanes);
          emit_vector(builder_, region_, region_.row_axis(), position, lanes,
                      [&](const Region& version, const Position& at) {
                        step(pass, row, version, at, slot, partials);
                      });
        });
        done = done + (count * lanes);
        for (std::size_t i = 0; i < totals.size(); ++i) {
          const auto combine = [&](Expr a, Expr b) {
            return reduction_step(region_.terms[pass.reductions[i]], a, b);
          };
          const Expr total = kernel::reduce_lanes(partials[i].get(), combine);
          totals[i] = totals[i] ? combine(totals[i], total) : total;
        }
      };
      sweep(narrow * registers_for(pass));
      sweep(narrow);
      sweep(length_.is_dynamic() ? 1 : static_cast<int>(length_.value() - done.value()));
      return totals;
    });
  }

  /// A vector of `lanes` rows, one element of each at a time, from `begin` to `end`. Only
  /// a row without reductions may be walked in part.
  void across(const Region& version, Position position, int lanes, const Index& begin,
              const Index& end) {
    run(version, position, [&](const RowPass& pass, Point& row) {
      const auto sweep = [&](const Index& first, const Index& last) {
        const std::vector<Variable> partials = accumulators(pass, lanes);
        builder_.loop(first, last, [&](const Index& column) {
          position[region_.row_axis()] = column;
          step(pass, row, version, position, (column * row_lanes_) + builder_.lanes(lanes),
               partials);
        });
        return values_of(partials);
      };
      if (pass.reductions.empty() || length_.value() <= kLongestColumn) return sweep(begin, end);
      // A sum in pieces rounds less.
      const std::vector<Variable> totals = accumulators(pass, lanes);
      builder_.loop(0, divide_up(length_, kLongestColumn).index(), [&](const Index& piece) {
        const Index first = piece * kLongestColumn;
        const std::vector<Expr> parts = sweep(first, builder_.min(first + kLongestColumn, end));
        for (std::size_t i = 0; i < totals.size(); ++i) {
          totals[i].set(
              reduction_step(region_.terms[pass.reductions[i]], totals[i].get(), parts[i]));
        }
      });
      return values_of(totals);
    });
  }

 private:
  /// Emits one pass, and returns the results of its reductions.
  using Sweep = std::function<std::vector<Expr>(const RowPass& pass, Point& row)>;

  /// The longest row that the scratch buffers hold, which is the same for most dynamic lengths.
  int64_t room() const {
    if (!length_.is_dynamic()) return length_.value();
    const int64_t usual = row_lanes_ > 1 ? kLongestColumn : kLongestRow;
    // A line more, so that the buffers do not compete for the same cache lines.
    return (usual *
            static_cast<int64_t>(std::bit_ceil<uint64_t>(divide_up(length_.value(), usual)))) +
           kCacheLineBytes;
  }

  /// The store of `version` that stands for one of the plan's.
  const compiler::Store& twin(const Region& version, const compiler::Store* store) const {
    return version.stores[store - region_.stores.data()];
  }

  void run(const Region& version, const Position& position, const Sweep& sweep) {
    Point row(version, builder_, position);
    for (const RowPass& pass : plan_.passes) {
      for (const int term : pass.invariants) row.value(term);
      const std::vector<Expr> totals = sweep(pass, row);
      for (std::size_t i = 0; i < totals.size(); ++i) row.define(pass.reductions[i], totals[i]);
    }
    for (const compiler::Store* store : plan_.row_stores) row.store(twin(version, store));
  }

  /// A row's first pass waits for its loads and its last for its stores, while those between leave
  /// memory idle. So the busiest fetches the next row's operands and this row's results.
  void prefetch(const Position& position, int lanes) {
    const int row = region_.row_axis();
    if (plan_.passes.size() < 2 || row == 0) return;
    Position next = position;
    next[row - 1] = next[row - 1] + 1;
    prefetch_streams(builder_, region_, next, position, lanes);
  }

  std::vector<Variable> accumulators(const RowPass& pass, int lanes) {
    std::vector<Variable> variables;
    variables.reserve(pass.reductions.size());
    for (const int term : pass.reductions) {
      variables.emplace_back(splat(reduction_identity(builder_, region_.terms[term]), lanes));
    }
    return variables;
  }

  /// The pass at one vector of positions, whose kept terms are at `slot` of their scratch buffers.
  void step(const RowPass& pass, Point& row, const Region& version, const Position& position,
            const Index& slot, const std::vector<Variable>& partials) {
    Point point(version, builder_, position);
    for (const int term : pass.invariants) point.define(term, row.value(term));
    for (const int term : pass.reused) point.define(term, builder_.load(scratch_.at(term), slot));
    for (const int term : pass.kept) builder_.store(scratch_.at(term), slot, point.value(term));
    for (std::size_t i = 0; i < partials.size(); ++i) {
      const Term& reduction = region_.terms[pass.reductions[i]];
      partials[i].set(
          reduction_step(reduction, partials[i].get(), point.value(reduction.operands.front())));
    }
    for (const compiler::Store* store : pass.stores) point.store(twin(version, store));
  }

  int registers_for(const RowPass& pass) const {
    const bool is_long = !length_.is_dynamic() && length_.value() >= kLongRow;
    const bool has_doubles = std::ranges::count(region_.terms, DType::F64, &Term::dtype) > 0;
    return cost_of(pass) <= (is_long && has_doubles ? kSingleChainPass : kLightPass) ? 4 : 2;
  }

  int64_t cost_of(const RowPass& pass) const {
    std::vector<bool> needed(region_.terms.size());
    for (const int term : pass.reductions) needed[region_.terms[term].operands.front()] = true;
    for (const compiler::Store* store : pass.stores) needed[store->term] = true;
    int64_t cost = std::ssize(pass.reductions) + std::ssize(pass.stores);
    for (int term = static_cast<int>(needed.size()) - 1; term >= 0; --term) {
      if (!needed[term] || std::count(pass.invariants.begin(), pass.invariants.end(), term) > 0 ||
          std::count(pass.reused.begin(), pass.reused.end(), term) > 0) {
        continue;
      }
      cost += region_.terms[term].cost();
      for (const int operand : region_.terms[term].operands) needed[operand] = true;
    }
    return cost;
  }

  Builder& builder_;
  const Region& region_;
  compiler::RowPlan plan_;
  int row_lanes_;
  Extent length_;
  std::map<int, int> scratch_;
  const RowPass* busiest_ = nullptr;
};

/// Whether the rows are overlapping windows: from one row to the next, no access moves further
/// than one load can follow.
bool slides(const Region& region) {
  constexpr int64_t kLongestStep = 2;
  const int axis = region.row_axis() - 1;
  bool is_near = region.extents.back() > kLongestStep;
  region.for_each_index([&](const Index& index) {
    const auto at = [&](int64_t row) {
      return index.substitute([&](int id, kernel::Range) {
        is_near = is_near && id < compiler::kFirstTermVariable;
        return Index(id == axis ? row : 0);
      });
    };
    const int64_t step = std::abs((at(1) - at(0)).constant());
    is_near = is_near && step <= kLongestStep;
  });
  return is_near;
}

/// Whether the row is there only so that its elements share some work.
bool has_independent_elements(const Region& region) {
  return !region.accumulates() &&
         std::ranges::count(region.terms, Term::Kind::Reduce, &Term::kind) == 0;
}

void schedule_along(Builder& builder, const Region& region, const Target& target) {
  const DynamicIndices dynamic(builder, region);
  const std::vector<Extent> rows = dynamic.extents(region.row_axis());
  const int lanes = register_lanes(region, region.row_axis(), target);
  RowProgram program(builder, region, 1);
  parallel_loop(builder, product_of(rows),
                Extent(positions_per_task(region, lanes)) / dynamic.extent(region.row_axis()),
                [&](const Index& row) {
                  Position position = kernel::unflatten(row, rows);
                  position.emplace_back();
                  program.along(position, lanes);
                });
}

void schedule_across(Builder& builder, const Region& region, const Target& target) {
  const int axis = region.row_axis() - 1;
  const DynamicIndices dynamic(builder, region);
  const Extent length = dynamic.extent(region.row_axis());
  if (axis < 0) {
    RowProgram(builder, region, 1).across(region, {0}, 1, 0, length.index());
    return;
  }
  const int narrow = register_lanes(region, axis, target);
  // Wider vectors would more often cross the end of an image's line, where they load by elements.
  bool wraps = false;
  region.for_each_index([&](const Index& index) { wraps = wraps || !index.stride(axis); });
  const bool is_smooth = region.is_smoother_along(axis, region.row_axis()) ||
                         (region.extents.back() >= narrow && !wraps && slides(region));
  const int lanes = is_smooth ? narrow * kRegistersAcrossRows : narrow;
  const bool is_cut = has_independent_elements(region) &&
                      region.is_smoother_along(axis, region.row_axis()) &&
                      compiler::plan_row(region).row_stores.empty();
  const Extent stretch = is_cut ? kStretchAcrossRows : length;
  // The stretch's number comes before the strip's, in place of the row's own position.
  std::vector<Extent> strips = dynamic.extents(region.row_axis());
  const Extent width = std::exchange(strips.back(), is_cut ? divide_up(length, stretch) : 1);
  strips.push_back(divide_up(width, lanes));

  RowProgram program(builder, region, lanes);
  const Extent per_task = Extent(positions_per_task(region, narrow)) / (stretch * lanes);
  parallel_loop(builder, product_of(strips), per_task, [&](const Index& item) {
    Position position = kernel::unflatten(item, strips);
    const Index strip = std::exchange(position.back(), {});
    const Index begin = position[axis] * kStretchAcrossRows;
    const Index end =
        is_cut ? builder.min(begin + kStretchAcrossRows, length.index()) : length.index();
    const auto run_at = [&](const Index& start, int count) {
      position[axis] = start;
      emit_vector(builder, region, axis, position, count,
                  [&](const Region& version, const Position& at) {
                    program.across(version, at, count, begin, end);
                  });
    };
    builder.when(inside(builder, strip, width / lanes), [&] { run_at(strip * lanes, lanes); });
    if ((width % lanes).is_surely(0)) return;
    when_equal(builder, strip, width / lanes, [&] { for_the_rest(builder, width, lanes, run_at); });
  });
}

bool is_better_across(Builder& builder, const Region& region, const Target& target) {
  const int row = region.row_axis();
  const int64_t length = region.extents.back();
  if (row == 0) return false;
  const DynamicIndices dynamic(builder, region);
  const int lanes = register_lanes(region, row, target);
  const int64_t rows = dynamic.extent(row - 1).least();
  if (length > kLongestColumn) return rows >= lanes && region.is_smoother_along(row - 1, row);
  // Along a row, each reduction ends by combining lanes, which the next one waits for.
  const int64_t reductions = std::ranges::count(region.terms, Term::Kind::Reduce, &Term::kind);
  const int64_t least = reductions > 1 ? 2 * lanes : lanes;
  const bool is_short = !dynamic.extent(row).is_dynamic() && length < least && length < rows;
  return is_short || region.is_smoother_along(row - 1, row) || (rows >= lanes && slides(region));
}

}  // namespace

void schedule_rows(Builder& builder, const Region& region, const Target& target) {
  if (region.accumulates() || is_better_across(builder, region, target)) {
    schedule_across(builder, region, target);
  } else {
    schedule_along(builder, region, target);
  }
}

}  // namespace adjoin::cpu
