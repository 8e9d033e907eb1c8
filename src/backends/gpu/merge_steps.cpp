#include "backends/gpu/merge_steps.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "backends/gpu/product_large.hpp"
#include "backends/gpu/product_thin.hpp"
#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/routing/steps.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Fusion;
using compiler::Region;
using compiler::Step;
using compiler::Storage;
using compiler::Term;
using Space = kernel::Buffer::Space;

/// The instructions that a processor runs in the time that it takes to start a kernel.
constexpr int64_t kCostOfStep = 1 << 18;
/// A larger region fills the device by itself.
constexpr int64_t kMostCompanionElements = 1 << 18;
/// Bounds on a kernel of companions, which keep its compilation quick.
constexpr std::size_t kMostTerms = 400;
constexpr std::size_t kMostBuffers = 24;

const Fusion& fusion_of(const Step& step) { return std::get<Fusion>(step.work); }

int buffer_of(const Step& step, int storage) {
  return static_cast<int>(std::ranges::find(step.storages, storage) - step.storages.begin());
}

/// `numbers` has a new number for each buffer.
Region renumbered(Region region, const std::vector<int>& numbers) {
  for (Term& term : region.terms) {
    if (term.kind == Term::Kind::Load) term.number = numbers[term.number];
  }
  for (compiler::Store& store : region.stores) store.buffer = numbers[store.buffer];
  return region;
}

/// Gives `host` the buffers of `guest` that it lacks, and returns the guest's region over them.
Region adopt(Step& host, const Step& guest) {
  std::vector<int> numbers;
  for (std::size_t i = 0; i < guest.storages.size(); ++i) {
    numbers.push_back(buffer_of(host, guest.storages[i]));
    if (numbers.back() < std::ssize(host.storages)) continue;
    host.storages.push_back(guest.storages[i]);
    std::get<Fusion>(host.work).buffers.push_back(fusion_of(guest).buffers[i]);
  }
  return renumbered(fusion_of(guest).region, numbers);
}

/// Turns an argument into shared memory, which follows the arguments.
void move_to_shared_memory(Step& step, int buffer) {
  auto& fusion = std::get<Fusion>(step.work);
  std::vector<int> numbers(fusion.buffers.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::rotate(numbers.begin() + buffer, numbers.end() - 1, numbers.end());
  fusion.region = renumbered(std::move(fusion.region), numbers);
  fusion.prologue = renumbered(std::move(fusion.prologue).value(), numbers);
  for (compiler::StridedView& view : fusion.operands) view.buffer = numbers[view.buffer];
  fusion.buffers[buffer].space = Space::Shared;
  std::rotate(fusion.buffers.begin() + buffer, fusion.buffers.begin() + buffer + 1,
              fusion.buffers.end());
  step.storages.erase(step.storages.begin() + buffer);
}

bool loads(const Region& region, int buffer) {
  return std::ranges::any_of(region.terms, [&](const Term& term) {
    return term.kind == Term::Kind::Load && term.number == buffer;
  });
}

bool updates_in_place(const Region& region) {
  return std::ranges::any_of(
      region.stores, [&](const compiler::Store& store) { return loads(region, store.buffer); });
}

/// The terms of `first`, which has one store, and then all of `second`, which takes the stored term
/// in place of loading it. Nothing if it loads that buffer at another index. Both regions have the
/// same positions and buffers.
std::optional<Region> chained(const Region& first, const Region& second) {
  const compiler::Store& link = first.stores.front();
  Region both{second.extents, second.has_row, first.terms, {}};
  std::vector<int> numbers;
  const auto moved = [&](const kernel::Index& index) {
    return index.substitute([&](int id, kernel::Range range) {
      const int term = id - compiler::kFirstTermVariable;
      return kernel::Index::variable(term < 0 ? id : id - term + numbers[term], range);
    });
  };
  for (Term term : second.terms) {
    if (term.kind == Term::Kind::Load && term.number == link.buffer) {
      if (term.index != link.index || !term.operands.empty()) return std::nullopt;
      numbers.push_back(link.term);
      continue;
    }
    for (int& operand : term.operands) operand = numbers[operand];
    term.index = moved(term.index);
    numbers.push_back(static_cast<int>(both.terms.size()));
    both.terms.push_back(std::move(term));
  }
  for (const compiler::Store& store : second.stores) {
    both.stores.push_back({store.buffer, moved(store.index), numbers[store.term]});
  }
  return both;
}

/// A region with a row, over two axes: the row's number and the place in it.
Region as_matrix(const Region& region) {
  const Shape outer(region.extents.begin(), region.extents.end() - 1);
  const Shape extents = {element_count(outer), region.extents.back()};
  const kernel::Position place = kernel::variables_over(extents);
  kernel::Position position = kernel::unflatten(place[0], outer);
  position.push_back(place[1]);
  return compiler::reindexed(region, extents, position);
}

/// Whether the step is one region and nothing else, whose positions do not collide.
bool is_plain(const Step& step) {
  const auto* const fusion = std::get_if<Fusion>(&step.work);
  return fusion != nullptr && fusion->anchor == nullptr && !fusion->region.accumulates();
}

class Merger {
 public:
  Merger(compiler::StepList& list, std::span<const exec::Donation> donations, const Target& target)
      : list_(list), target_(target), memories_(list.storages.size()), uses_(list.storages.size()) {
    std::iota(memories_.begin(), memories_.end(), 0);
    std::map<std::pair<Storage::Kind, std::size_t>, int> numbers;
    for (const int storage : memories_) {
      numbers[{list.storages[storage].kind, list.storages[storage].position}] = storage;
    }
    for (const auto [input, output] : donations) {
      const auto donor = numbers.find({Storage::Kind::Input, input});
      if (donor == numbers.end()) continue;
      memories_[donor->second] = numbers.at({Storage::Kind::Output, output});
    }
    for (const Step& step : list.steps) {
      for (const int storage : step.storages) ++uses_[storage];
    }
  }

  void run() {
    join_neighbours(&Merger::join_as_epilogue);
    join_neighbours(&Merger::join_as_prologue);
    join_neighbours(&Merger::join_as_companions);
  }

 private:
  /// `join` tries to have the earlier of two steps do the work of both.
  void join_neighbours(bool (Merger::*join)(Step&, const Step&) const) {
    for (Step& step : std::exchange(list_.steps, {})) {
      if (list_.steps.empty() || !(this->*join)(list_.steps.back(), step)) {
        list_.steps.push_back(std::move(step));
      }
    }
  }

  /// Whether the storage only passes from one step to one other.
  bool is_private(int storage) const {
    return list_.storages[storage].kind == Storage::Kind::Temporary && uses_[storage] == 2;
  }

  /// Whether no memory but that of `exception` is written by one step and used by the other.
  bool are_independent(const Step& a, const Step& b, int exception = -1) const {
    for (std::size_t i = 0; i < a.storages.size(); ++i) {
      for (std::size_t j = 0; j < b.storages.size(); ++j) {
        const bool is_written = fusion_of(a).buffers[i].space == Space::Output ||
                                fusion_of(b).buffers[j].space == Space::Output;
        if (is_written && a.storages[i] != exception &&
            memories_[a.storages[i]] == memories_[b.storages[j]]) {
          return false;
        }
      }
    }
    return true;
  }

  /// Whether every task of `product` can afford to compute its operand by `first`, and safely may.
  bool is_worth_repeating(const Fusion& first, const ThinProduct& product) const {
    const Region& region = first.region;
    return fits_workgroup(region, target_) && !updates_in_place(region) &&
           region.cost() * element_count(region.extents) <=
               kCostOfStep / divide_up(product.tasks, target_.processors);
  }

  bool join_as_epilogue(Step& first, const Step& second) const {
    const auto* const product = std::get_if<Fusion>(&first.work);
    if (product == nullptr || !as_block_product(*product, target_) || product->region.has_row ||
        product->region.stores.size() != 1 || updates_in_place(product->region) ||
        !is_plain(second) || !reduces(fusion_of(second).region) ||
        updates_in_place(fusion_of(second).region)) {
      return false;
    }
    const Region epilogue = compiler::region_over_storages(first);
    const Region rows = as_matrix(compiler::region_over_storages(second));
    const compiler::Store& link = epilogue.stores.front();
    if (rows.extents != epilogue.extents || !loads(rows, link.buffer) ||
        !are_independent(first, second, link.buffer)) {
      return false;
    }
    std::optional<Region> region = chained(epilogue, rows);
    if (!region) return false;
    if (!is_private(link.buffer)) region->stores.push_back(link);

    Fusion both = *product;
    both.region = std::move(*region);
    for (compiler::StridedView& view : both.operands) view.buffer = first.storages[view.buffer];
    if (!as_block_product(both, target_)) return false;
    std::string description = first.description + "; then " + second.description;
    // `first` is the list's last step, whose place the joined one takes.
    list_.steps.pop_back();
    list_.append(std::move(both), std::move(description));
    return true;
  }

  bool join_as_prologue(Step& first, const Step& second) const {
    const auto* const product = std::get_if<Fusion>(&second.work);
    if (!is_plain(first) || product == nullptr) return false;
    const std::optional<ThinProduct> thin = as_thin_product(*product, target_);
    if (!thin) return false;
    const int buffer = product->operands[thin->small_operand].buffer;
    const int storage = second.storages[buffer];
    const int source = buffer_of(first, storage);
    if (!is_private(storage) || source == std::ssize(first.storages)) return false;
    // Some devices give an element of shared memory a whole word.
    const kernel::Buffer& operand = product->buffers[buffer];
    const int64_t bytes = operand.elements * std::max<int64_t>(size_bytes(operand.dtype), 4);
    if (3 * bytes > target_.shared_bytes || loads(product->region, buffer) ||
        !is_worth_repeating(fusion_of(first), *thin) || !are_independent(first, second, storage)) {
      return false;
    }

    Step both = second;
    std::get<Fusion>(both.work).prologue = adopt(both, first);
    move_to_shared_memory(both, buffer);
    both.description = first.description + "; then " + second.description;
    first = std::move(both);
    return true;
  }

  bool join_as_companions(Step& first, const Step& second) const {
    const auto is_small = [](const Step& step) {
      return is_plain(step) && !reduces(fusion_of(step).region) &&
             element_count(fusion_of(step).region.extents) <= kMostCompanionElements;
    };
    if (!is_small(first) || !is_small(second)) return false;
    auto& host = std::get<Fusion>(first.work);
    std::size_t terms = host.region.terms.size() + fusion_of(second).region.terms.size();
    for (const Region& companion : host.companions) terms += companion.terms.size();
    if (terms > kMostTerms || first.storages.size() + second.storages.size() > kMostBuffers ||
        !are_independent(first, second)) {
      return false;
    }
    host.companions.push_back(adopt(first, second));
    first.description += "; beside " + second.description;
    return true;
  }

  compiler::StepList& list_;
  const Target& target_;
  /// For each storage, a number that it shares with any other that may have the same address.
  std::vector<int> memories_;
  /// For each storage, how many steps use it.
  std::vector<int> uses_;
};

void list_settled_buffers(compiler::StepList& list) {
  for (Step& step : list.steps) {
    auto* const fusion = std::get_if<Fusion>(&step.work);
    for (int i = 0; fusion != nullptr && i < std::ssize(step.storages); ++i) {
      const Storage::Kind kind = list.storages[step.storages[i]].kind;
      if (kind != Storage::Kind::Temporary && kind != Storage::Kind::Output) {
        fusion->settled.push_back(i);
      }
    }
  }
}

}  // namespace

void merge_steps(compiler::StepList& list, std::span<const exec::Donation> donations,
                 const Target& target) {
  // Routes drop stores and whole steps later, and go by each step's one region.
  if (std::ranges::none_of(list.steps, compiler::is_routed)) Merger(list, donations, target).run();
  if (target.overlaps_kernels) list_settled_buffers(list);
}

}  // namespace adjoin::gpu
