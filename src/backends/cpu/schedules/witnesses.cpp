#include "backends/cpu/schedules/witnesses.hpp"

#include <unordered_set>

namespace adjoin::cpu {

using kernel::Expr;

std::vector<Expr> nan_witnesses(std::span<const Expr> products, std::span<const Expr> results) {
  std::unordered_set<int> unwitnessed;
  for (const Expr product : products) unwitnessed.insert(product.id());
  std::unordered_set<int> seen;
  std::vector<Expr> witnesses;
  const auto consider = [&](Expr candidate) {
    const std::size_t before = unwitnessed.size();
    for (std::vector<int> pending = {candidate.id()}; !pending.empty();) {
      const int id = pending.back();
      pending.pop_back();
      if (id < 0 || !seen.insert(id).second) continue;
      unwitnessed.erase(id);
      using enum kernel::Opcode;
      const kernel::Instruction& instruction = candidate.builder().instruction(id);
      if (const kernel::Opcode opcode = instruction.opcode;
          opcode == Add || opcode == Subtract || opcode == Multiply || opcode == Negate) {
        pending.insert(pending.end(), instruction.operands.begin(), instruction.operands.end());
      }
    }
    if (unwitnessed.size() < before) witnesses.push_back(candidate);
  };
  for (const Expr result : results) consider(result);
  for (auto product = products.rbegin(); product != products.rend(); ++product) consider(*product);
  return witnesses;
}

bool passes_nan(Expr source, Expr result) {
  return nan_witnesses({&source, 1}, {&result, 1}).front().id() == result.id();
}

}  // namespace adjoin::cpu
