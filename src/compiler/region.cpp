#include "compiler/region.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "base/append.hpp"

namespace adjoin::compiler {
namespace {

constexpr int64_t kCostlyInstructions = 20;

Region with_indices(Region region, const std::function<Index(int, kernel::Range)>& replacement) {
  for (Term& term : region.terms) {
    if (!term.index.is_constant()) term.index = term.index.substitute(replacement);
  }
  for (Store& store : region.stores) store.index = store.index.substitute(replacement);
  return region;
}

/// How many of the region's accesses skip elements in a typical step along `axis`.
int count_jumps(const Region& region, int axis) {
  const std::vector<bool> varying = region.varying_along(axis);
  const auto jumps = [&](const Index& index) {
    bool is_scattered = false;
    const auto at = [&](int64_t step) {
      return index.substitute([&](int id, kernel::Range range) {
        is_scattered =
            is_scattered || (id >= kFirstTermVariable && varying[id - kFirstTermVariable]);
        return Index(round_down(range.high / 2, 2) + (id == axis ? step : 0));
      });
    };
    return std::abs((at(1) - at(0)).constant()) > 1 || is_scattered;
  };
  int count = 0;
  for (const Term& term : region.terms) count += term.kind == Term::Kind::Load && jumps(term.index);
  for (const Store& store : region.stores) count += jumps(store.index);
  return count;
}

/// The region with `axis` and the next one walked as one, if that complicates no index.
std::optional<Region> merge_with_next(const Region& region, int axis) {
  Shape extents = region.extents;
  const int64_t inner = extents[axis + 1];
  extents[axis] *= inner;
  extents.erase(extents.begin() + axis + 1);
  Position position = kernel::variables_over(extents);
  position.insert(position.begin() + axis + 1, position[axis] % inner);
  position[axis] = position[axis] / inner;
  Region merged = reindexed(region, std::move(extents), position);

  std::vector<int64_t> sizes;
  region.for_each_index([&](const Index& index) { sizes.push_back(index.size()); });
  auto size = sizes.begin();
  bool is_simple = true;
  merged.for_each_index([&](const Index& index) { is_simple &= index.size() <= *size++; });
  return is_simple ? std::optional(std::move(merged)) : std::nullopt;
}

}  // namespace

int64_t Term::cost() const {
  if (kind == Kind::Constant) return 0;
  return kind == Kind::Apply && op->is_costly ? kCostlyInstructions : 1;
}

bool Region::accumulates() const {
  return std::any_of(stores.begin(), stores.end(),
                     [](const Store& store) { return store.accumulates; });
}

bool Region::is_smoother_along(int axis, int other) const {
  return count_jumps(*this, axis) < count_jumps(*this, other);
}

std::vector<bool> Region::varying_along(int axis) const {
  std::vector<bool> varying;
  for (const Term& term : terms) {
    const bool varies = term.kind == Term::Kind::Anchor || term.index.depends_on(axis) ||
                        std::any_of(term.operands.begin(), term.operands.end(),
                                    [&](int operand) -> bool { return varying[operand]; });
    varying.push_back(varies && (term.kind != Term::Kind::Reduce || axis != row_axis()));
  }
  return varying;
}

int64_t Region::cost() const {
  auto cost = static_cast<int64_t>(stores.size());
  for (const Term& term : terms) cost += term.cost();
  return cost;
}

void Region::for_each_index(const std::function<void(const Index&)>& visit) const {
  for (const Term& term : terms) visit(term.index);
  for (const Store& store : stores) visit(store.index);
}

std::vector<int> terms_of(const Store& store) {
  std::vector<int> terms = {store.term};
  store.index.for_each_variable([&](int id, kernel::Range) {
    if (id >= kFirstTermVariable) terms.push_back(id - kFirstTermVariable);
  });
  return terms;
}

Region pruned(const Region& region) {
  std::vector<bool> needed(region.terms.size());
  for (const Store& store : region.stores) {
    for (const int term : terms_of(store)) needed[term] = true;
  }
  for (std::size_t term = needed.size(); term-- > 0;) {
    if (!needed[term]) continue;
    for (const int operand : region.terms[term].operands) needed[operand] = true;
  }

  Region result{region.extents, region.has_row, {}, region.stores};
  std::vector<int> numbers(needed.size(), -1);
  for (std::size_t term = 0; term < needed.size(); ++term) {
    if (!needed[term]) continue;
    numbers[term] = static_cast<int>(result.terms.size());
    for (int& operand : result.terms.emplace_back(region.terms[term]).operands) {
      operand = numbers[operand];
    }
  }
  for (Store& store : result.stores) store.term = numbers[store.term];
  return with_indices(std::move(result), [&](int id, kernel::Range range) {
    const int term = id - kFirstTermVariable;
    return Index::variable(term < 0 ? id : kFirstTermVariable + numbers[term], range);
  });
}

Region reindexed(const Region& region, Shape extents, const Position& position) {
  Region result = with_indices(region, [&](int id, kernel::Range range) {
    return id < kFirstTermVariable ? position[id] : Index::variable(id, range);
  });
  result.extents = std::move(extents);
  return result;
}

Region with_merged_axes(const Region& region) {
  Shape extents;
  Position position(region.extents.size());
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    const int64_t extent = region.extents[axis];
    if (extent == 1 && (!region.has_row || axis != region.row_axis())) continue;
    position[axis] = Index::variable(static_cast<int>(extents.size()), {0, extent - 1});
    extents.push_back(extent);
  }
  Region result = reindexed(region, std::move(extents), position);
  for (int axis = result.row_axis() - (result.has_row ? 2 : 1); axis >= 0; --axis) {
    if (std::optional<Region> merged = merge_with_next(result, axis)) result = std::move(*merged);
  }
  return result;
}

std::string to_string(const Region& region) {
  static constexpr auto kKindNames = std::to_array<std::string_view>(
      {"constant", "coordinate", "inside", "load", "apply", "reduce", "anchor"});
  std::string text;
  append(text, "over ", adjoin::to_string(region.extents), region.has_row ? " by rows\n" : "\n");
  for (int64_t number = 0; number < std::ssize(region.terms); ++number) {
    const Term& term = region.terms[number];
    append(text, "t", number, " = ", adjoin::to_string(term.dtype), " ",
           kKindNames.at(static_cast<std::size_t>(term.kind)), " ",
           term.op != nullptr ? term.op->name : "", " #", term.number, " [", to_string(term.index),
           "]");
    for (const int operand : term.operands) append(text, " t", operand);
    text += '\n';
  }
  for (const Store& store : region.stores) {
    append(text, "b", store.buffer, "[", to_string(store.index),
           store.accumulates ? "] += t" : "] = t", store.term, "\n");
  }
  return text;
}

}  // namespace adjoin::compiler
