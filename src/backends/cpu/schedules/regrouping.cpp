#include "backends/cpu/schedules/regrouping.hpp"

#include <algorithm>
#include <map>

namespace adjoin::cpu {
namespace {

using kernel::Expr;
using kernel::Instruction;
using kernel::Opcode;

/// Usual latencies, in cycles. Only their ratio matters.
constexpr int kPlainLatency = 3;
constexpr int kFusedLatency = 4;

/// A term of a sum: `value`, or its product with `factor`, which is not computed yet.
struct Term {
  Expr value;
  Expr factor = {};
  /// The cycle of the step at which both are known.
  int ready = 0;

  Term computed() const {
    return factor ? Term{.value = value * factor, .ready = ready + kPlainLatency} : *this;
  }
};

Term sum_of(const Term& early, const Term& late) {
  const auto fused = [](const Term& product, const Term& addend) {
    return Term{.value = fma(product.value, product.factor, addend.value),
                .ready = std::max(product.ready, addend.ready) + kFusedLatency};
  };
  if (late.factor) return fused(late, early.computed());
  if (early.factor && late.ready < early.ready + kPlainLatency - 1) return fused(early, late);
  const Term first = early.computed();
  return {.value = first.value + late.value,
          .ready = std::max(first.ready, late.ready) + kPlainLatency};
}

/// Joins the two earliest terms until one is left.
Term sum_of(const std::vector<Term>& terms) {
  std::multimap<int, Term> waiting;
  for (const Term& term : terms) waiting.emplace(term.ready, term);
  while (waiting.size() > 1) {
    const Term early = waiting.extract(waiting.begin()).mapped();
    const Term sum = sum_of(early, waiting.extract(waiting.begin()).mapped());
    waiting.emplace(sum.ready, sum);
  }
  return waiting.begin()->second;
}

class Regrouping {
 public:
  explicit Regrouping(std::span<const Expr> carries) : builder_(carries.front().builder()) {
    for (const Expr carry : carries) values_[carry.id()].term = {carry};
  }

  std::vector<Expr> run(std::span<const Expr> results) && {
    std::vector<Expr> regrouped(results.begin(), results.end());
    if (!count_uses(results)) return regrouped;
    for (auto& [id, value] : values_) {
      if (!value.term.value && !value.is_part_of_sum()) value.term = rebuilt(id);
    }
    for (Expr& result : regrouped) result = term_at(result.id()).computed().value;
    return regrouped;
  }

 private:
  /// An instruction that depends on a carry.
  struct Carried {
    Term term;
    bool is_sum = false;
    int uses = 0;
    int uses_in_sums = 0;

    bool is_part_of_sum() const { return is_sum && uses == 1 && uses_in_sums == 1; }
  };

  static bool is_arithmetic(const Instruction& instruction) {
    return instruction.type.element == DType::F32 || instruction.type.element == DType::F64;
  }

  static bool is_sum(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    return is_arithmetic(instruction) &&
           (opcode == Opcode::Add || opcode == Opcode::Subtract || opcode == Opcode::Negate);
  }

  /// Returns whether the carries reach only instructions that may be emitted again.
  bool count_uses(std::span<const Expr> results) {
    const int last = std::ranges::max(results, {}, &Expr::id).id();
    for (int id = values_.begin()->first; id <= last; ++id) {
      const Instruction& instruction = builder_.instruction(id);
      for (const int operand : instruction.operands) {
        const auto found = values_.find(operand);
        if (found == values_.end()) continue;
        // From loads on, the opcodes deal with memory, variables and blocks.
        if (instruction.opcode >= Opcode::Load) return false;
        values_[id].is_sum = is_sum(instruction);
        ++found->second.uses;
        found->second.uses_in_sums += is_sum(instruction) ? 1 : 0;
      }
    }
    for (const Expr result : results) {
      if (const auto found = values_.find(result.id()); found != values_.end()) {
        ++found->second.uses;
      }
    }
    return true;
  }

  Term term_at(int id) const {
    const auto found = values_.find(id);
    return found == values_.end() ? Term{{builder_, id}} : found->second.term;
  }

  /// Leaves out zeros, such as those of a pad, which could change only the sign of a zero.
  std::vector<Term> terms_of(int sum) const {
    std::vector<Term> terms;
    for (std::vector<std::pair<int, bool>> pending = {{sum, false}}; !pending.empty();) {
      const auto [id, is_negated] = pending.back();
      pending.pop_back();
      const Instruction instruction = builder_.instruction(id);
      const auto found = values_.find(id);
      if (id == sum || (found != values_.end() && found->second.is_part_of_sum())) {
        const Opcode opcode = instruction.opcode;
        pending.emplace_back(instruction.operands[0], is_negated != (opcode == Opcode::Negate));
        if (opcode == Opcode::Negate) continue;
        pending.emplace_back(instruction.operands[1], is_negated != (opcode == Opcode::Subtract));
      } else if (instruction.opcode != Opcode::Constant || instruction.immediate != 0) {
        Term& term = terms.emplace_back(term_at(id));
        Expr& signed_part = term.factor ? term.factor : term.value;
        if (is_negated) signed_part = -signed_part;
      }
    }
    return terms;
  }

  Term rebuilt(int id) const {
    Instruction instruction = builder_.instruction(id);
    if (is_sum(instruction)) return sum_of(terms_of(id));
    int ready = 0;
    const bool starts_carried = values_.contains(instruction.operands[0]);
    for (int& operand : instruction.operands) {
      if (operand < 0) continue;
      const Term term = term_at(operand).computed();
      operand = term.value.id();
      ready = std::max(ready, term.ready);
    }
    if (instruction.opcode != Opcode::Multiply || !is_arithmetic(instruction)) {
      return {.value = builder_.emit(instruction), .ready = ready + kPlainLatency};
    }
    // The factor takes any sign, so it is the operand that is known early.
    const Expr first(builder_, instruction.operands[0]);
    const Expr second(builder_, instruction.operands[1]);
    return starts_carried ? Term{first, second, ready} : Term{second, first, ready};
  }

  kernel::Builder& builder_;
  /// By instruction, so operands come first.
  std::map<int, Carried> values_;
};

}  // namespace

std::vector<Expr> regroup_sums(std::span<const Expr> results, std::span<const Expr> carries) {
  if (results.empty() || carries.empty()) return {results.begin(), results.end()};
  return Regrouping(carries).run(results);
}

}  // namespace adjoin::cpu
