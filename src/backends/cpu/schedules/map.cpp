#include <algorithm>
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

bool is_guarded_product(const Term& term) {
  return term.op == &ops::kMultiplyOrZero && (term.dtype == DType::F32 || term.dtype == DType::F64);
}

/// `multiply_or_zero` differs from a multiplication only where that gives NaN. A region that spends
/// much of its time on the difference first tries without, and checks.
bool is_worth_speculating(const Region& region) {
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

void store_vector(Builder& builder, const Region& region, const Position& first, int lanes) {
  emit_vector(
      builder, region, region.row_axis(), first, lanes,
      [&](const Region& version, const Position& at) { Point(version, builder, at).store_all(); });
}

void store_speculatively(Builder& builder, const Region& region, const Position& first, int lanes) {
  const kernel::Variable is_pending(builder.constant({DType::Bool}, 1));
  const auto attempt = [&](Region version, const Position& at) {
    const std::vector<int> witnesses = drop_guards(version);
    Point point(version, builder, at);
    Expr is_exact = builder.constant({DType::Bool}, 1);
    for (const int witness : witnesses) {
      const Expr value = point.value(witness);
      is_exact = is_exact & equal(value, value);
    }
    builder.when(reduce_lanes(is_exact, [](Expr a, Expr b) { return a & b; }), [&] {
      point.store_all();
      is_pending.set(builder.constant({DType::Bool}, 0));
    });
  };
  emit_interior(builder, region, region.row_axis(), first, lanes, attempt);
  builder.when(is_pending.get(), [&] {
    Point(region, builder, spread(builder, first, region.row_axis(), lanes)).store_all();
  });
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
  const bool speculates = is_worth_speculating(region);

  // A task takes several short lines, or one stretch of a long one.
  const int64_t vectors = length / lanes;
  const int64_t stretches = std::max<int64_t>(1, length / per_task);
  const int64_t per_stretch = divide_up(vectors, stretches);
  const auto store_stretch = [&](const Index& item) {
    Position position = kernel::unflatten(item / stretches, lines);
    position.emplace_back();
    const Index first = (item % stretches) * per_stretch;
    builder.loop(first, builder.min(first + per_stretch, vectors), [&](const Index& vector) {
      position.back() = vector * lanes;
      (speculates ? store_speculatively : store_vector)(builder, region, position, lanes);
    });
    if (const int rest = static_cast<int>(length % lanes); rest > 0) {
      position.back() = length - rest;
      when_equal(builder, item % stretches, stretches - 1,
                 [&] { store_vector(builder, region, position, rest); });
    }
  };
  parallel_loop(builder, element_count(lines) * stretches, per_task / length, store_stretch);
}

}  // namespace adjoin::cpu
