#include "compiler/passes/merge_scalar_steps.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace adjoin::compiler {
namespace {

/// Keeps code generation quick.
constexpr std::size_t kMostTerms = 400;

/// Whether the fusion has one position, or one row.
bool is_single(const Fusion& fusion) {
  const Region& region = fusion.region;
  return fusion.anchor == nullptr && !region.accumulates() &&
         element_count(region.extents) == (region.has_row ? region.extents.back() : 1);
}

/// `host` and then `guest`, which has no axes, as one region. There is none if the guest loads
/// from the host's results anything but a single number.
std::optional<Region> merged(Region host, const Region& guest) {
  std::vector<int> numbers;
  const auto renumbered = [&](const Index& index) {
    return index.substitute([&](int id, kernel::Range range) {
      return Index::variable(kFirstTermVariable + numbers[id - kFirstTermVariable], range);
    });
  };
  for (Term term : guest.terms) {
    const auto source = std::ranges::find(host.stores, term.number, &Store::buffer);
    if (term.kind == Term::Kind::Load && source != host.stores.end()) {
      if (!term.operands.empty() || term.index != source->index) return std::nullopt;
      numbers.push_back(source->term);
      continue;
    }
    for (int& operand : term.operands) operand = numbers[operand];
    term.index = renumbered(term.index);
    numbers.push_back(static_cast<int>(host.terms.size()));
    host.terms.push_back(std::move(term));
  }
  for (const Store& store : guest.stores) {
    host.stores.push_back({store.buffer, renumbered(store.index), numbers[store.term]});
  }
  return host;
}

class Merger {
 public:
  explicit Merger(StepList& list) : list_(list), last_writers_(list.storages.size(), -1) {}

  void add(Step step) {
    const auto* const fusion = std::get_if<Fusion>(&step.work);
    const bool is_scalar =
        fusion != nullptr && is_single(*fusion) && fusion->region.extents.empty();
    if (is_scalar && host_ >= 0 && merge_into_host(step, *fusion)) return;
    const int number = static_cast<int>(list_.steps.size());
    if (fusion == nullptr || is_single(*fusion)) host_ = fusion != nullptr ? number : -1;
    if (fusion != nullptr) note_writes(step, *fusion, number);
    list_.steps.push_back(std::move(step));
  }

 private:
  static bool is_written(const Fusion& fusion, std::size_t buffer) {
    return fusion.buffers[buffer].space == kernel::Buffer::Space::Output;
  }

  void note_writes(const Step& step, const Fusion& fusion, int number) {
    for (std::size_t i = 0; i < step.storages.size(); ++i) {
      if (is_written(fusion, i)) last_writers_[step.storages[i]] = number;
    }
  }

  bool merge_into_host(const Step& step, const Fusion& fusion) {
    for (std::size_t i = 0; i < step.storages.size(); ++i) {
      if (last_writers_[step.storages[i]] > host_ - (is_written(fusion, i) ? 1 : 0)) return false;
    }
    Step& host = list_.steps[host_];
    const std::size_t terms = std::get<Fusion>(host.work).region.terms.size();
    if (terms + fusion.region.terms.size() > kMostTerms) return false;
    std::optional<Region> region = merged(region_over_storages(host), region_over_storages(step));
    if (!region) return false;
    list_.append({{}, std::move(*region)}, host.description + "; " + step.description);
    list_.steps[host_] = std::move(list_.steps.back());
    list_.steps.pop_back();
    note_writes(step, fusion, host_);
    return true;
  }

  StepList& list_;
  /// For each storage, the last fusion so far that writes it, or -1.
  std::vector<int> last_writers_;
  /// The last step that others may join, or -1.
  int host_ = -1;
};

}  // namespace

void merge_scalar_steps(StepList& list) {
  Merger merger(list);
  for (Step& step : std::exchange(list.steps, {})) merger.add(std::move(step));
}

}  // namespace adjoin::compiler
