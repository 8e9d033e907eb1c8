#include "compiler/sequences.hpp"

#include <algorithm>
#include <bit>

#include "compiler/butterflies.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/sequences.hpp"
#include "signal/butterflies.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Variable;

/// Running totals that advance as vectors take this many registers, and so whole cache lines.
constexpr int kRegistersOfTotals = 4;

Walks running_totals(const Fusion& fusion, int register_lanes) {
  const StridedView& x = fusion.operands[0];
  const int64_t axis = fusion.attributes.integer("axis");
  const int64_t length = x.type.shape[axis];
  Shape others = x.type.shape;
  others[axis] = 1;
  const int64_t width = others.back();
  const int widest = register_lanes == 1 ? 1 : kRegistersOfTotals * register_lanes;
  others.back() = divide_up(width, widest);

  const auto advance = [=, &fusion, &x](Builder& builder, Position position, int lanes) {
    position.back() = (position.back() * widest) + builder.lanes(lanes);
    const bool is_sum = fusion.anchor == &ops::kCumulativeSum;
    // Adding to -0 keeps the sign of a first zero.
    const double zero = is_float(x.type.dtype) ? -0.0 : 0.0;
    const Variable total(builder.constant({x.type.dtype, lanes}, is_sum ? zero : 1.0));
    builder.loop(0, length, [&](const Index& step) {
      position[axis] = step;
      const Expr element = builder.load(x.buffer, x.at(position));
      const Expr next = is_sum ? total.get() + element : total.get() * element;
      total.set(next);
      emit_epilogue(builder, fusion.region, position, next);
    });
  };
  const auto emit = [=](Builder& builder, const Index& walk) {
    const Position position = kernel::unflatten(walk, others);
    const Expr is_whole = builder.inside(position.back(), width / widest);
    builder.when(is_whole, [&] { advance(builder, position, widest); });
    if (const auto rest = static_cast<int>(width % widest); rest > 0) {
      builder.when(logical_not(is_whole), [&] { advance(builder, position, rest); });
    }
  };
  return {element_count(others), length * std::min<int64_t>(width, widest), emit};
}

/// Writes `count` neighbouring records of one row of a merge.
class MergeWalk {
 public:
  MergeWalk(Builder& builder, const Fusion& fusion, Position row, Index first, int64_t count)
      : builder_(&builder),
        fusion_(&fusion),
        records_(&fusion.operands.front()),
        row_(std::move(row)),
        first_(std::move(first)),
        count_(count),
        run_(fusion.attributes.integer("run")),
        length_(records_->type.shape.end()[-2]),
        start_(builder.value(first_ / (2 * run_) * (2 * run_))),
        middle_(kernel::min(start_ + run_, length_)),
        end_(kernel::min(middle_ + run_, length_)) {}

  void emit() const {
    const Variable cursor(count_ == 2 * run_ ? start_ : search());
    builder_->loop(first_, builder_->min(first_ + count_, length_), [&](const Index& target) {
      const Expr left = cursor.get();
      const Expr right = partner(left, builder_->value(target));
      const Expr takes_left = (left < middle_) & ((right >= end_) | (word(left) <= word(right)));
      cursor.set(select(takes_left, left + 1, left));
      const Expr source = select(takes_left, left, right);
      for (int64_t i = 0; i < records_->type.shape.back(); ++i) {
        emit_epilogue(*builder_, fusion_->region, position(target, i), word(source, i));
      }
    });
  }

 private:
  Position position(const Index& record, int64_t word) const {
    Position result = row_;
    result.insert(result.end(), {record, word});
    return result;
  }

  /// A record outside the row is safe to read.
  Expr word(Expr record, int64_t number = 0) const {
    const Expr inside = kernel::min(kernel::max(record, 0), length_ - 1);
    return builder_->load(
        records_->buffer,
        records_->at(position(builder_->index(inside, {0, length_ - 1}), number)));
  }

  /// The right run's next record, if the left run's is `left` when `target` is to be written.
  Expr partner(Expr left, Expr target) const { return middle_ + (target - left); }

  /// The left run's next record when the walk starts, by bisection.
  Expr search() const {
    const Expr target = builder_->value(first_);
    const Variable low(kernel::max(start_, target - (end_ - middle_)));
    const Variable high(kernel::min(target, middle_));
    const auto steps = static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(run_)));
    builder_->loop(0, steps, [&](const Index&) {
      const Expr from = low.get();
      const Expr to = high.get();
      const Expr probe = from + ((to - from) >> 1);
      const Expr is_written = (from < to) & (word(probe) <= word(partner(probe, target) - 1));
      low.set(select(is_written, probe + 1, from));
      high.set(select(is_written, to, probe));
    });
    return low.get();
  }

  Builder* builder_;
  const Fusion* fusion_;
  const StridedView* records_;
  Position row_;
  Index first_;
  int64_t count_;
  int64_t run_;
  int64_t length_;
  /// The bounds of the two runs.
  Expr start_;
  Expr middle_;
  Expr end_;
};

Walks merges(const Fusion& fusion, int64_t most_records) {
  const int64_t count = std::min(most_records, 2 * fusion.attributes.integer("run"));
  Shape walks = fusion.operands[0].type.shape;
  walks.pop_back();
  walks.back() = divide_up(walks.back(), count);
  const auto emit = [=, &fusion](Builder& builder, const Index& walk) {
    const Position position = kernel::unflatten(walk, walks);
    MergeWalk(builder, fusion, {position.begin(), position.end() - 1}, position.back() * count,
              count)
        .emit();
  };
  return {element_count(walks), count, emit};
}

}  // namespace

bool is_walked(const ir::OpDef* anchor) {
  return anchor == &ops::kCumulativeSum || anchor == &ops::kCumulativeProduct ||
         anchor == &ops::kMergeRuns || anchor == &signal::kButterflies;
}

Walks walks_of(const Fusion& fusion, const WalkLimits& limits) {
  if (fusion.anchor == &signal::kButterflies) return butterflies(fusion, limits.lanes);
  return fusion.anchor == &ops::kMergeRuns ? merges(fusion, limits.records)
                                           : running_totals(fusion, limits.lanes);
}

}  // namespace adjoin::compiler
