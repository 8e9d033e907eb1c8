#include "compiler/routing/steps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/dtype_info.hpp"
#include "compiler/routing/products.hpp"
#include "exec/control_flow.hpp"
#include "exec/executable_of.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

void add_weights(WeightNumbers& weights, const WeightNumbers& more) {
  weights.insert(weights.end(), more.begin(), more.end());
  std::ranges::sort(weights);
  weights.erase(std::unique(weights.begin(), weights.end()), weights.end());
}

/// When later steps read a storage: in every run, or only while one of some weights is wide.
struct Need {
  bool is_constant = false;
  WeightNumbers weights;
};

/// A routed product as a plain one, of the two operands from `first`.
Fusion plain_product(Fusion fusion, std::size_t first, bool is_wide) {
  fusion.anchor = &ops::kDot;
  fusion.attributes = is_wide ? ir::Attributes{{"is_wide", int64_t{1}}} : ir::Attributes{};
  fusion.operands = {fusion.operands[first], fusion.operands[first + 1]};
  return fusion;
}

std::string note_on(const Fusion& product, bool has_tiles) {
  const DType left = product.operands[0].type.dtype;
  const DType right = product.operands[1].type.dtype;
  std::string note;
  if (is_half(left) || is_half(right)) {
    note = fmt::format("; takes {}, {} and sums in f32", to_string(left), to_string(right));
  }
  if (is_kept_wide(product)) return note + "; wide route: ";
  if (!is_half(left) || left != right) return note + "; wide route: its halves are widened, and ";
  if (has_tiles) return note + "; cooperative route: ";
  return note + fmt::format("; wide route: the device has no {} tiles, and ", to_string(left));
}

const std::string& reason_of(const ir::Attributes& attributes) {
  return std::get<std::string>(
      std::ranges::find(attributes.entries(), "reason", &ir::Attributes::Entry::first)->second);
}

/// Adds the alternatives of `fusion`, if it is routed, and returns the work on its usual route.
Alternatives::Alternative usual_route(const Fusion& fusion, Alternatives& alternatives) {
  if (fusion.anchor != &kRoutedDot) return {{}, fusion, ""};
  const bool has_tiles = fusion.attributes.integer("has_tiles") != 0;
  alternatives.judged = fusion.attributes.integers("weights");
  if (!alternatives.judged.empty()) {
    const Fusion wide = plain_product(fusion, 2, true);
    alternatives.list.push_back({alternatives.judged, wide, note_on(wide, has_tiles)});
  }
  const Fusion usual = plain_product(fusion, 0, fusion.attributes.integer("is_wide") != 0);
  return {{}, usual, note_on(usual, has_tiles) + reason_of(fusion.attributes)};
}

void note_reads(const Alternatives::Alternative& alternative, const Step& step,
                std::vector<Need>& needs) {
  if (!alternative.fusion) return;
  const auto read = [&](int64_t buffer) {
    Need& need = needs[step.storages[buffer]];
    need.is_constant = need.is_constant || alternative.weights.empty();
    if (!need.is_constant) add_weights(need.weights, alternative.weights);
  };
  for (const StridedView& operand : alternative.fusion->operands) read(operand.buffer);
  for (const Term& term : alternative.fusion->region.terms) {
    if (term.kind == Term::Kind::Load) read(term.number);
  }
}

class Choice final : public exec::Executable {
 public:
  Choice(const Alternatives& alternatives, const ExecutableOf& executable_of)
      : judged_(alternatives.judged) {
    for (const auto& [weights, fusion, note] : alternatives.list) {
      options_.push_back({weights, fusion ? executable_of(*fusion) : nullptr, note});
    }
  }

  std::string describe() const override { return "one of several kernels"; }

  /// Has `step` take its alternative. Returns whether it has anything to do.
  bool apply(const Verdicts& verdicts, exec::Step& step) const {
    const Option& taken = *std::find_if(options_.begin(), options_.end() - 1, [&](const auto& own) {
      return is_any_wide(own.weights, verdicts);
    });
    step.action = taken.executable;
    step.description += taken.note + reasons(verdicts);
    return taken.executable != nullptr;
  }

 private:
  struct Option {
    WeightNumbers weights;
    std::shared_ptr<const exec::Executable> executable;
    std::string note;
  };

  /// Those of the weights that decided the route.
  std::string reasons(const Verdicts& verdicts) const {
    const bool is_wide = is_any_wide(judged_, verdicts);
    std::string text;
    for (const int64_t weight : judged_) {
      if (verdicts[weight].is_wide != is_wide) continue;
      text.append(text.empty() ? "" : "; ").append(verdicts[weight].reason);
    }
    return text;
  }

  std::vector<Option> options_;
  WeightNumbers judged_;
};

const Choice* choice_of(const exec::Step& step) {
  return dynamic_cast<const Choice*>(exec::executable_of(step));
}

bool has_choice(const exec::Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const exec::Step& step) {
    const exec::ControlFlow* const control = exec::control_flow_of(step);
    return control != nullptr ? std::ranges::any_of(control->plans, has_choice)
                              : choice_of(step) != nullptr;
  });
}

}  // namespace

bool is_any_wide(const WeightNumbers& weights, const Verdicts& verdicts) {
  return std::ranges::any_of(weights, [&](int64_t weight) { return verdicts[weight].is_wide; });
}

bool is_kept_wide(const Fusion& fusion) {
  return fusion.anchor == &ops::kDot && !fusion.attributes.entries().empty();
}

bool is_routed(const Step& step) {
  const Fusion* const fusion = std::get_if<Fusion>(&step.work);
  return fusion != nullptr && fusion->anchor == &kRoutedDot;
}

Choices choices_of(const StepList& list) {
  Choices choices{std::vector<Alternatives>(list.steps.size())};
  if (std::ranges::none_of(list.steps, is_routed)) return choices;

  std::vector<Need> needs;
  for (const Storage& storage : list.storages) {
    needs.push_back({storage.kind != Storage::Kind::Temporary, {}});
  }
  for (std::size_t i = list.steps.size(); i-- > 0;) {
    const Step& step = list.steps[i];
    const Fusion* const fusion = std::get_if<Fusion>(&step.work);
    if (fusion == nullptr) {
      for (const int storage : step.storages) needs[storage].is_constant = true;
      continue;
    }
    Alternatives& alternatives = choices.steps[i];
    Alternatives::Alternative full = usual_route(*fusion, alternatives);
    Fusion lean = full.fusion.value();
    std::erase_if(lean.region.stores, [&](const Store& store) {
      const Need& need = needs[step.storages[store.buffer]];
      if (!need.is_constant) add_weights(full.weights, need.weights);
      return !need.is_constant && !need.weights.empty();
    });
    alternatives.list.push_back(full);
    if (!full.weights.empty()) {
      lean.region = pruned(lean.region);
      alternatives.list.push_back({{}, std::nullopt, full.note});
      if (!lean.region.stores.empty()) alternatives.list.back().fusion = std::move(lean);
    }
    for (const auto& alternative : alternatives.list) note_reads(alternative, step, needs);
    if (alternatives.list.size() == 1 && !is_routed(step)) alternatives = {};
  }
  for (const Need& need : needs) {
    choices.is_spare.push_back(!need.is_constant && !need.weights.empty());
  }
  return choices;
}

std::shared_ptr<const exec::Executable> make_choice(const Alternatives& alternatives,
                                                    const ExecutableOf& executable_of) {
  return std::make_shared<Choice>(alternatives, executable_of);
}

std::optional<exec::Plan> with_routes(const exec::Plan& plan, const Verdicts& verdicts) {
  if (!has_choice(plan)) return std::nullopt;
  exec::Plan routed = plan;
  routed.steps.clear();
  // The steps keep their slots there, but no kernel that is taken touches them.
  if (std::ranges::none_of(verdicts, &Verdict::is_wide)) routed.arena_bytes -= plan.spare_bytes;
  for (const exec::Step& original : plan.steps) {
    exec::Step& step = routed.steps.emplace_back(original);
    if (const exec::ControlFlow* const control = exec::control_flow_of(original)) {
      auto copy = std::make_shared<exec::ControlFlow>(*control);
      for (exec::Plan& body : copy->plans) body = with_routes(body, verdicts).value_or(body);
      step.action = std::move(copy);
    } else if (const Choice* const choice = choice_of(original)) {
      if (!choice->apply(verdicts, step)) routed.steps.pop_back();
    }
  }
  return routed;
}

}  // namespace adjoin::compiler
