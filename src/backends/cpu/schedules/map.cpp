#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cpu/schedules/regions.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/primitives.hpp"

namespace adjoin::cpu {
namespace {

using compiler::Point;
using compiler::Term;

/// A body up to this size works on two registers at a time, which hides the latency of its chain of
/// instructions. A larger one has parallel work of its own, and no registers to spare.
constexpr int64_t kMostCostToPair = 64;
/// What `multiply_or_zero` costs beyond a multiplication.
constexpr int64_t kGuardInstructions = 5;
/// A smaller region does not repay the time to compile a second version.
constexpr int64_t kFewestToSpeculate = 1 << 12;
/// How many vectors are tried, checked and perhaps redone together.
constexpr int kVectorsPerBlock = 32;
constexpr int64_t kVectorsAhead = 16;

bool is_guarded_product(const Term& term) {
  return term.op == &ops::kMultiplyOrZero && (term.dtype == DType::F32 || term.dtype == DType::F64);
}

/// `multiply_or_zero` differs from a multiplication only where that gives NaN. A region that spends
/// much of its time on the difference first tries without, and checks, unless it reads what it
/// writes.
bool is_worth_speculating(const Region& region) {
  for (const compiler::Store& store : region.stores) {
    for (const Term& term : region.terms) {
      if (term.kind == Term::Kind::Load && term.number == store.buffer) return false;
    }
  }
  const int64_t guards =
      std::count_if(region.terms.begin(), region.terms.end(), is_guarded_product);
  return guards > 1 && 8 * guards * kGuardInstructions > region.cost() &&
         element_count(region.extents) >= kFewestToSpeculate;
}

/// The operands that make `term` NaN if they are.
std::vector<int> nan_sources(const Region& region, const Term& term) {
  if (term.op == &ops::kSelect) {
    const Term& condition = region.terms[term.operands[0]];
    if (condition.kind == Term::Kind::Constant)
      return {term.operands[condition.number != 0 ? 1 : 2]};
  }
  const bool is_arithmetic = term.op == &ops::kMultiply || term.op == &ops::kAdd ||
                             term.op == &ops::kSubtract || term.op == &ops::kNegative;
  return is_arithmetic ? term.operands : std::vector<int>();
}

/// Makes the guarded products plain, and returns terms of which one is NaN if any of those is.
std::vector<int> drop_guards(Region& region) {
  std::vector<int> witnesses;
  std::vector<bool> is_witnessed(region.terms.size());
  const auto witness = [&](int number) {
    if (!is_witnessed[number]) witnesses.push_back(number);
    is_witnessed[number] = true;
  };
  for (const compiler::Store& store : region.stores) {
    const DType dtype = region.terms[store.term].dtype;
    if (dtype == DType::F32 || dtype == DType::F64) witness(store.term);
  }
  for (int number = static_cast<int>(region.terms.size()) - 1; number >= 0; --number) {
    Term& term = region.terms[number];
    if (is_guarded_product(term)) {
      term.op = &ops::kMultiply;
      witness(number);
    }
    if (!is_witnessed[number]) continue;
    for (const int operand : nan_sources(region, term)) is_witnessed[operand] = true;
  }
  return witnesses;
}

/// A long chain of arithmetic keeps the processor from running far enough ahead by itself.
void prefetch_ahead(Builder& builder, const Region& region, Position position, int lanes) {
  const int64_t distance = kVectorsAhead * lanes;
  if (position.size() > 1 && region.extents.back() < distance) {
    position.end()[-2] = position.end()[-2] + divide_up(distance, region.extents.back());
  } else {
    position.back() = position.back() + distance;
  }
  prefetch_streams(builder, region, position, position, lanes);
}

void store_vector(Builder& builder, const Region& region, const Position& first, int lanes) {
  emit_vector(builder, region, region.row_axis(), first, lanes,
              [&](const Region& version, const Position& at) {
                prefetch_ahead(builder, version, first, lanes);
                Point(version, builder, at).store_all();
              });
}

/// Tries the block of vectors at `first` without guards, and returns whether it is yet to be done.
Expr try_block(Builder& builder, const Region& region, const Position& first, int lanes) {
  const kernel::Variable is_pending(builder.constant({DType::Bool}, 1));
  const auto attempt = [&](Region version, Position at) {
    // A sum is NaN if any of its parts is, and costs one instruction a part.
    std::vector<std::pair<int, kernel::Variable>> sums;
    for (const int witness : drop_guards(version)) {
      sums.emplace_back(witness, builder.constant({version.terms[witness].dtype, lanes}, 0));
    }
    builder.loop(0, kVectorsPerBlock, [&](const Index& vector) {
      Position start = first;
      start.back() = start.back() + (vector * lanes);
      prefetch_ahead(builder, version, start, lanes);
      at.back() = (vector * lanes) + builder.lanes(lanes);
      Point point(version, builder, at);
      for (const auto& [witness, sum] : sums) sum.set(sum.get() + point.value(witness));
      point.store_all();
    });
    Expr has_nan = builder.constant({DType::Bool}, 0);
    for (const auto& [witness, sum] : sums) has_nan = has_nan | not_equal(sum.get(), sum.get());
    is_pending.set(reduce_lanes(has_nan, [](Expr a, Expr b) { return a | b; }));
  };
  const int block = kVectorsPerBlock * lanes;
  builder.when(builder.inside(first.back(), region.extents.back() - block + 1),
               [&] { emit_interior(builder, region, region.row_axis(), first, block, attempt); });
  return is_pending.get();
}

}  // namespace

void schedule_map(Builder& builder, const Region& region, const Target& target) {
  if (region.extents.empty()) {
    Point(region, builder, {}).store_all();
    return;
  }
  const int64_t length = region.extents.back();
  const Shape lines(region.extents.begin(), region.extents.end() - 1);
  const int narrow = register_lanes(region, region.row_axis(), target);
  const int lanes = region.cost() <= kMostCostToPair ? 2 * narrow : narrow;
  const int64_t per_task = positions_per_task(region, narrow);

  // A task takes several short lines, or one stretch of a long one.
  const int64_t vectors = length / lanes;
  const bool speculates = vectors >= 2 * kVectorsPerBlock && is_worth_speculating(region);
  const int64_t per_stretch = round_up(std::max<int64_t>(per_task / lanes, 1), kVectorsPerBlock);
  const int64_t stretches = std::max<int64_t>(1, divide_up(vectors, per_stretch));
  const auto store_stretch = [&](const Index& item) {
    Position position = kernel::unflatten(item / stretches, lines);
    position.emplace_back();
    const auto store_vectors = [&](const Index& first, int64_t count) {
      builder.loop(first, builder.min(first + count, vectors), [&](const Index& vector) {
        position.back() = vector * lanes;
        store_vector(builder, region, position, lanes);
      });
    };
    const Index first = (item % stretches) * per_stretch;
    if (speculates) {
      builder.loop(0,
                   std::min(per_stretch / kVectorsPerBlock, divide_up(vectors, kVectorsPerBlock)),
                   [&](const Index& block) {
                     const Index start = first + (block * kVectorsPerBlock);
                     position.back() = start * lanes;
                     builder.when(try_block(builder, region, position, lanes),
                                  [&] { store_vectors(start, kVectorsPerBlock); });
                   });
    } else {
      store_vectors(first, per_stretch);
    }
    if (const int rest = static_cast<int>(length % lanes); rest > 0) {
      position.back() = length - rest;
      when_equal(builder, item % stretches, stretches - 1,
                 [&] { store_vector(builder, region, position, rest); });
    }
  };
  parallel_loop(builder, element_count(lines) * stretches, per_task / length, store_stretch);
}

}  // namespace adjoin::cpu
