#include "compiler/passes/donate.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/fail.hpp"
#include "compiler/halves.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

bool is_load_of(const Term& term, int buffer) {
  return term.kind == Term::Kind::Load && term.number == buffer;
}

/// For each term, whether emitting it may load from `buffer`. A finished reduction does not.
std::vector<bool> loading(const Region& region, int buffer) {
  std::vector<bool> loads;
  for (const Term& term : region.terms) {
    const bool inherits = term.kind != Term::Kind::Reduce &&
                          std::ranges::any_of(term.operands, [&](int at) { return loads[at]; });
    loads.push_back(inherits || is_load_of(term, buffer));
  }
  return loads;
}

/// Whether no sweep of the row could load an element after `store` has replaced it. Kept terms are
/// no help, since a schedule may compute them again. A store that is done once for the row races
/// with every sweep, because other threads may share the row.
bool precedes_no_load(const Region& region, const Store& store, const std::vector<bool>& loads) {
  const RowPlan plan = plan_row(region);
  for (auto pass = plan.passes.rbegin(); pass != plan.passes.rend(); ++pass) {
    if (std::ranges::count(pass->stores, &store) > 0) break;
    for (const int term : pass->reductions) {
      if (loads[region.terms[term].operands.front()]) return false;
    }
    for (const Store* other : pass->stores) {
      if (std::ranges::any_of(terms_of(*other), [&](int term) { return loads[term]; }))
        return false;
    }
  }
  return true;
}

/// Whether the fusion computes the same if its buffers `input` and `output` are one.
bool can_overwrite(const Fusion& fusion, int input, int output) {
  const Region& region = fusion.region;
  if (std::ranges::count(fusion.operands, input, &StridedView::buffer) > 0 ||
      std::ranges::count(region.stores, output, &Store::buffer) != 1 || region.accumulates()) {
    return false;
  }
  const Store& store = *std::ranges::find(region.stores, output, &Store::buffer);
  const std::vector<bool> loads = loading(region, input);
  for (std::size_t number = 0; number < loads.size(); ++number) {
    const Term& term = region.terms[number];
    if (is_load_of(term, input) && term.index != store.index) return false;
    // A GPU's idle threads repeat others' work, and must not find fault with a replaced index.
    if ((term.op == &ops::kCheckIndex || is_range_check(term.op)) && loads[number]) return false;
  }
  return !region.has_row || precedes_no_load(region, store, loads);
}

/// Has the step load from its buffer `output` in place of `input`, which it loses.
void merge_buffers(Step& step, int input, int output) {
  auto& fusion = std::get<Fusion>(step.work);
  const auto renumbered = [&](auto buffer) {
    if (buffer == input) buffer = output;
    return buffer > input ? buffer - 1 : buffer;
  };
  for (StridedView& view : fusion.operands) view.buffer = renumbered(view.buffer);
  for (Store& store : fusion.region.stores) store.buffer = renumbered(store.buffer);
  for (Term& term : fusion.region.terms) {
    if (term.kind == Term::Kind::Load) term.number = renumbered(term.number);
  }
  fusion.buffers.erase(fusion.buffers.begin() + input);
  step.storages.erase(step.storages.begin() + input);
}

bool copies_onto_itself(const Step& step) {
  const auto* fusion = std::get_if<Fusion>(&step.work);
  if (fusion == nullptr || fusion->anchor != nullptr) return false;
  return std::ranges::all_of(fusion->region.stores, [&](const Store& store) {
    return is_load_of(fusion->region.terms[store.term], store.buffer);
  });
}

/// For each input and each output, a key. One may take the other's memory if their keys are equal.
struct Keys {
  /// Empty for an input that is not donated.
  std::vector<std::string> inputs;
  std::unordered_map<std::size_t, std::string> outputs;
};

/// Walks the steps in order. Among equals it pairs the first input with the first output, so that
/// each array of a state that is passed from run to run tends to stay where it is.
class Matcher {
 public:
  Matcher(StepList& list, Keys keys)
      : list_(list),
        keys_(std::move(keys)),
        last_readers_(keys_.inputs.size()),
        is_written_(list.storages.size()) {
    for (const Step& step : list.steps) {
      for (const int number : step.storages) {
        const Storage& storage = list.storages[number];
        if (storage.kind == Storage::Kind::Input && !keys_.inputs[storage.position].empty()) {
          last_readers_[storage.position] = &step;
        }
      }
    }
    for (std::size_t input = 0; input < keys_.inputs.size(); ++input) {
      if (!keys_.inputs[input].empty() && last_readers_[input] == nullptr) {
        dead_[keys_.inputs[input]].push_back(input);
      }
    }
  }

  std::vector<exec::Donation> run() && {
    for (Step& step : list_.steps) visit(step);
    std::erase_if(list_.steps, copies_onto_itself);
    return std::move(donations_);
  }

 private:
  /// Numbers of storages, by their position among the inputs or the outputs.
  using ByPosition = std::map<std::size_t, int>;

  void visit(Step& step) {
    ByPosition dying;
    ByPosition born;
    for (const int number : step.storages) {
      const Storage& storage = list_.storages[number];
      if (storage.kind == Storage::Kind::Input && last_readers_[storage.position] == &step) {
        dying[storage.position] = number;
      } else if (storage.kind == Storage::Kind::Output && !is_written_[number]) {
        born[storage.position] = number;
        is_written_[number] = true;
      }
    }
    for (const auto& [position, output] : born) {
      if (!take_in_place(step, dying, output)) take_dead(list_.storages[output]);
    }
    for (const auto& [position, input] : dying) {
      dead_[keys_.inputs[position]].push_back(position);
    }
  }

  bool take_in_place(Step& step, ByPosition& dying, int output) {
    const auto* fusion = std::get_if<Fusion>(&step.work);
    if (fusion == nullptr) return false;
    const auto buffer_of = [&](int storage) {
      return static_cast<int>(std::ranges::find(step.storages, storage) - step.storages.begin());
    };
    const auto donor = std::ranges::find_if(dying, [&](const auto& entry) {
      return keys_.inputs[entry.first] == keys_.outputs[list_.storages[output].position] &&
             can_overwrite(*fusion, buffer_of(entry.second), buffer_of(output));
    });
    if (donor == dying.end()) return false;
    merge_buffers(step, buffer_of(donor->second), buffer_of(output));
    donations_.push_back({donor->first, list_.storages[output].position});
    dying.erase(donor);
    return true;
  }

  void take_dead(const Storage& output) {
    std::deque<std::size_t>& donors = dead_[keys_.outputs[output.position]];
    if (donors.empty()) return;
    donations_.push_back({donors.front(), output.position});
    donors.pop_front();
  }

  StepList& list_;
  Keys keys_;
  /// For each input; null unless it is donated and read.
  std::vector<const Step*> last_readers_;
  std::vector<bool> is_written_;
  /// The donated inputs that no later step reads and no output has taken, by key.
  std::unordered_map<std::string, std::deque<std::size_t>> dead_;
  std::vector<exec::Donation> donations_;
};

}  // namespace

std::vector<bool> donated_inputs(const Graph& graph, const std::vector<std::string>& names) {
  std::unordered_map<std::string_view, std::size_t> positions;
  const std::vector<Value> inputs = graph.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) positions[inputs[i].name()] = i;
  std::vector<bool> is_donated(inputs.size());
  for (const std::string& name : names) {
    const auto found = positions.find(name);
    if (found == positions.end()) {
      fail<BindingError>("compile: cannot donate {:?}: there is no input of that name", name);
    }
    is_donated[found->second] = true;
  }
  return is_donated;
}

std::vector<exec::Donation> donate(StepList& list, const std::vector<Value>& inputs,
                                   const std::vector<bool>& is_donated) {
  if (std::ranges::count(is_donated, true) == 0) return {};
  Keys keys{std::vector<std::string>(inputs.size()), {}};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_donated[i]) keys.inputs[i] = to_string(inputs[i].type());
  }
  for (const Storage& storage : list.storages) {
    if (storage.kind == Storage::Kind::Output)
      keys.outputs[storage.position] = to_string(storage.type);
  }
  return Matcher(list, std::move(keys)).run();
}

std::vector<exec::Donation> donate_in_pairs(StepList& list, const std::vector<Value>& inputs,
                                            std::span<const exec::Donation> wanted) {
  if (wanted.empty()) return {};
  Keys keys{std::vector<std::string>(inputs.size()), {}};
  for (const auto [input, output] : wanted) {
    keys.inputs[input] = keys.outputs[output] = std::to_string(input);
  }
  return Matcher(list, std::move(keys)).run();
}

}  // namespace adjoin::compiler
