#include "compiler/passes/split_reductions.hpp"

#include <algorithm>
#include <utility>

#include "compiler/region_emitter.hpp"

namespace adjoin::compiler {
namespace {

/// A length near `most` that divides `length`, which saves a kernel for the rest; else `most`.
int64_t piece_length(int64_t length, int64_t most) {
  for (int64_t piece = most; piece > most / 2; --piece) {
    if (length % piece == 0) return piece;
  }
  return most;
}

class Splitter {
 public:
  Splitter(StepList& list, const ReductionLimits& limits) : list_(list), limits_(limits) {}

  /// Appends steps that compute `region`, whose buffers are numbers of storages.
  void append(Region region, const std::string& description) {
    while (choose_pieces(region)) region = append_pieces(region, description);
    list_.append({{}, std::move(region)}, description);
  }

  bool choose_pieces(const Region& region) {
    if (!region.has_row || region.accumulates()) return false;
    const int row = region.row_axis();
    is_column_ = row > 0 && region.is_smoother_along(row - 1, row);
    const int64_t length = region.extents.back();
    if (length <= (is_column_ ? limits_.column : limits_.row)) return false;
    const RowPlan plan = plan_row(region);
    if (plan.passes.size() != 1 || plan.passes.front().reductions.empty()) return false;
    piece_ = piece_length(length, is_column_ ? limits_.column : limits_.row_piece);
    count_ = divide_up(length, piece_);
    return true;
  }

 private:
  bool is_dynamic(const Region& region) const {
    return std::ranges::any_of(region.terms, [&](const Term& term) {
      return term.kind == Term::Kind::Load && list_.storages[term.number].fixed_span > 0;
    });
  }

  /// Where the result for one piece of one row goes: next to the results that lanes make with it.
  Index partial_offset(const Shape& rows, const Position& row, const Index& piece) const {
    const Index number = kernel::flatten(row, rows);
    return is_column_ ? (piece * element_count(rows)) + number : (number * count_) + piece;
  }

  /// Appends steps that reduce each piece, and returns the region that combines the pieces.
  Region append_pieces(const Region& region, const std::string& description) {
    const Shape rows(region.extents.begin(), region.extents.end() - 1);
    const RowPlan plan = plan_row(region);
    const RowPass& pass = plan.passes.front();
    std::vector<int> partials;
    partials.reserve(pass.reductions.size());
    for (const int term : pass.reductions) {
      const TensorType type{{element_count(rows) * count_}, region.terms[term].dtype};
      partials.push_back(
          list_.add({Storage::Kind::Temporary, 0, type, is_dynamic(region) ? 1 : 0}));
    }

    const auto append_run = [&](int64_t first, int64_t count, int64_t length) {
      if (length == 0) return;
      const auto piece_axis = is_column_ ? 0 : std::ssize(rows);
      Shape extents = rows;
      extents.insert(extents.begin() + piece_axis, count);
      extents.push_back(length);
      Position position = kernel::variables_over(extents);
      const Index piece = position[piece_axis] + first;
      position.erase(position.begin() + piece_axis);
      position.back() = (piece * piece_) + position.back();

      Region part{region.extents, true, region.terms, {}};
      for (const Store* store : pass.stores) part.stores.push_back(*store);
      part = reindexed(part, std::move(extents), position);
      for (std::size_t i = 0; i < partials.size(); ++i) {
        part.stores.push_back(
            {partials[i], partial_offset(rows, position, piece), pass.reductions[i]});
      }
      list_.append({{}, with_merged_axes(pruned(part))}, "pieces of " + description);
    };
    const int64_t whole = region.extents.back() / piece_;
    append_run(0, whole, piece_);
    append_run(whole, 1, region.extents.back() % piece_);
    return combination(region, plan, partials);
  }

  /// `region` with each reduction taken over its partial results, and only the stores per row.
  Region combination(const Region& region, const RowPlan& plan, const std::vector<int>& partials) {
    const Shape rows(region.extents.begin(), region.extents.end() - 1);
    Region result{rows, true, region.terms, {}};
    result.extents.push_back(count_);
    const Position position = kernel::variables_over(result.extents);
    for (const Store* store : plan.row_stores) result.stores.push_back(*store);
    return pruned(with_partials(std::move(result), plan.passes.front().reductions, partials,
                                partial_offset(rows, position, position.back())));
  }

  /// Puts a load of each of `partials` before all other terms, as the operand of its reduction.
  static Region with_partials(Region region, const std::vector<int>& reductions,
                              const std::vector<int>& partials, const Index& offset) {
    const int added = static_cast<int>(partials.size());
    const auto shift = [&](int id, kernel::Range range) {
      return Index::variable(id < kFirstTermVariable ? id : id + added, range);
    };
    for (Term& term : region.terms) {
      for (int& operand : term.operands) operand += added;
      term.index = term.index.substitute(shift);
    }
    for (Store& store : region.stores) store.term += added;
    std::vector<Term> loads;
    for (int i = 0; i < added; ++i) {
      Term& reduction = region.terms[reductions[i]];
      reduction.operands = {i};
      loads.push_back({Term::Kind::Load, reduction.dtype, nullptr, {}, offset, partials[i]});
    }
    region.terms.insert(region.terms.begin(), loads.begin(), loads.end());
    return region;
  }

  StepList& list_;
  ReductionLimits limits_;
  bool is_column_ = false;
  int64_t piece_ = 0;
  int64_t count_ = 0;
};

}  // namespace

void split_reductions(StepList& list, const ReductionLimits& limits) {
  Splitter splitter(list, limits);
  for (Step& step : std::exchange(list.steps, {})) {
    const Fusion* fusion = std::get_if<Fusion>(&step.work);
    if (fusion != nullptr && splitter.choose_pieces(fusion->region)) {
      splitter.append(region_over_storages(step), step.description);
    } else {
      list.steps.push_back(std::move(step));
    }
  }
}

}  // namespace adjoin::compiler
