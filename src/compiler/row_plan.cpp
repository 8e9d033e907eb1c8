// Ordering a row's reductions and stores into sweeps.
#include <algorithm>

#include "compiler/region_emitter.hpp"

namespace adjoin::compiler {
namespace {

/// A term is kept for later passes if computing it again takes more instructions than this.
constexpr int64_t kCheapToRepeat = 3;

/// For each term, how many passes must be over before it can be computed.
std::vector<std::size_t> passes_before(const Region& region) {
  std::vector<std::size_t> counts;
  for (const Term& term : region.terms) {
    std::size_t count = 0;
    for (const int operand : term.operands) count = std::max(count, counts[operand]);
    counts.push_back(count + (term.kind == Term::Kind::Reduce ? 1 : 0));
  }
  return counts;
}

/// Fills in what each pass takes from outside its loop and from the passes before it.
void share_terms(const Region& region, const std::vector<bool>& varying, RowPlan& plan) {
  const int count = static_cast<int>(region.terms.size());
  std::vector<RowPass*> first_pass(count);
  std::vector<bool> is_kept(count);
  for (RowPass& pass : plan.passes) {
    std::vector<int64_t> costs(count);
    for (int term = 0; term < count; ++term) {
      if (!varying[term]) continue;
      int64_t cost = region.terms[term].cost();
      for (const int operand : region.terms[term].operands) cost += costs[operand];
      costs[term] = is_kept[term] ? 1 : std::min(cost, kCheapToRepeat + 1);
    }

    std::vector<bool> needed(count);
    for (const int term : pass.reductions) needed[region.terms[term].operands.front()] = true;
    for (const Store* store : pass.stores) {
      for (const int term : terms_of(*store)) needed[term] = true;
    }
    for (int term = count - 1; term >= 0; --term) {
      if (!needed[term]) continue;
      if (!varying[term]) {
        pass.invariants.push_back(term);
      } else if (is_kept[term] || (first_pass[term] != nullptr && costs[term] > kCheapToRepeat)) {
        pass.reused.push_back(term);
        if (!is_kept[term]) first_pass[term]->kept.push_back(term);
        is_kept[term] = true;
      } else {
        if (first_pass[term] == nullptr) first_pass[term] = &pass;
        for (const int operand : region.terms[term].operands) needed[operand] = true;
      }
    }
  }
}

}  // namespace

RowPlan plan_row(const Region& region) {
  const std::vector<bool> varying = region.varying_along(region.row_axis());
  const std::vector<std::size_t> before = passes_before(region);
  RowPlan plan;
  const auto pass_at = [&](std::size_t number) -> RowPass& {
    if (plan.passes.size() <= number) plan.passes.resize(number + 1);
    return plan.passes[number];
  };
  for (std::size_t term = 0; term < region.terms.size(); ++term) {
    if (region.terms[term].kind == Term::Kind::Reduce) {
      pass_at(before[term] - 1).reductions.push_back(static_cast<int>(term));
    }
  }
  for (const Store& store : region.stores) {
    if (store.accumulates || store.index.depends_on(region.row_axis())) {
      std::size_t number = 0;
      for (const int term : terms_of(store)) number = std::max(number, before[term]);
      pass_at(number).stores.push_back(&store);
    } else {
      plan.row_stores.push_back(&store);
    }
  }
  share_terms(region, varying, plan);
  return plan;
}

}  // namespace adjoin::compiler
