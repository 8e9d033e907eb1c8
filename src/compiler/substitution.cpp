#include "compiler/substitution.hpp"

#include <array>
#include <utility>

#include "compiler/elementwise.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Builder;
using kernel::Expr;
using enum SubstitutionOperand;

std::vector<TensorType> infer(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                              const ir::Attributes& /*attributes*/) {
  return {operands.back(), operands.back()};
}

class Substitution {
 public:
  Substitution(Builder& builder, const Fusion& fusion)
      : builder_(builder),
        fusion_(fusion),
        rows_(view(Source).type.shape[1]),
        width_(view(Source).type.shape[2]),
        member_(builder.tasks(view(Source).type.shape[0])) {}

  void emit_in_order(int factor) const {
    builder_.loop(factor * rows_, (factor + 1) * rows_, [&](const Index& slot) {
      builder_.loop(0, width_, [&](const Index& across) { emit_slot(factor, slot, across); });
    });
  }

  void emit_by_levels(int factor, const Index& thread, int threads) const {
    const auto emit_level = [&](const Index& level) {
      const Index first = (index(Levels, level, 2 * rows_) * width_) + thread;
      const Index end = index(Levels, level + 1, 2 * rows_) * width_;
      builder_.loop(0, builder_.max(end - first + (threads - 1), 0) / threads,
                    [&](const Index& turn) {
                      const Index item = first + (turn * threads);
                      emit_slot(factor, item / width_, item % width_);
                    });
      // It must also order the results, which the next level reads.
      builder_.barrier();
    };
    builder_.loop(index(LevelBounds, factor, 2 * rows_), index(LevelBounds, factor + 1, 2 * rows_),
                  emit_level);
  }

 private:
  const StridedView& view(SubstitutionOperand operand) const {
    return fusion_.operands[static_cast<std::size_t>(operand)];
  }

  Expr load(const StridedView& from, Position position) const {
    position.insert(position.begin(), member_);
    return builder_.load(from.buffer, from.at(position));
  }

  Index index(SubstitutionOperand operand, const Index& position, int64_t greatest) const {
    return builder_.index(load(view(operand), {position}), {0, greatest});
  }

  Expr number(const StridedView& from, Position position) const {
    const DType dtype = fusion_.results.front().type.dtype;
    const std::array stored = {load(from, std::move(position))};
    return stored[0].dtype() == dtype ? stored[0] : emit_elementwise(ops::kConvert, stored, dtype);
  }

  void emit_slot(int factor, const Index& slot, const Index& across) const {
    const StridedView& source = factor == 0 ? view(Source) : fusion_.results[0];
    const StridedView& result = fusion_.results[factor];
    const int64_t entries = view(Columns).type.shape[1];
    const Index row = index(Rows, slot, rows_ - 1);
    const kernel::Variable total(number(source, {row, across}) * number(view(Scales), {slot}));
    builder_.loop(index(Starts, slot, entries), index(Starts, slot + 1, entries),
                  [&](const Index& entry) {
                    const Expr known = number(result, {index(Columns, entry, rows_ - 1), across});
                    total.set(fma(number(view(Weights), {entry}), known, total.get()));
                  });
    builder_.store(result.buffer, result.at({member_, row, across}), total.get());
  }

  Builder& builder_;
  const Fusion& fusion_;
  int64_t rows_;
  int64_t width_;
  Index member_;
};

}  // namespace

constexpr ir::OpDef kSubstitution{.name = "substitution", .infer = infer};

void emit_substitution(Builder& builder, const Fusion& fusion, int threads) {
  const Substitution substitution(builder, fusion);
  if (threads == 1) {
    for (const int factor : {0, 1}) substitution.emit_in_order(factor);
    return;
  }
  const Index thread = builder.threads(threads);
  for (const int factor : {0, 1}) substitution.emit_by_levels(factor, thread, threads);
}

}  // namespace adjoin::compiler
