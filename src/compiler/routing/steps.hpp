// Steps with alternatives. The compiler builds a kernel for each alternative, and the verdicts on a
// program's weights pick one, so a back end only ever sees a plan of plain steps.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/routing/weights.hpp"
#include "compiler/steps.hpp"

namespace adjoin::compiler {

/// Whether a `dot` must not use matrix tiles, whatever its operands are.
bool is_kept_wide(const Fusion& fusion);

/// Whether the step is a product that has a route.
bool is_routed(const Step& step);

/// The work that a step may do. Every fusion has all of the step's buffers.
struct Alternatives {
  struct Alternative {
    /// The first alternative is taken that has a wide weight here, or else the last.
    WeightNumbers weights;
    /// Nothing, if the step has nothing to do.
    std::optional<Fusion> fusion;
    /// What follows the step's description.
    std::string note;
  };

  std::vector<Alternative> list;
  /// The weights whose verdicts complete the note.
  WeightNumbers judged;
};

struct Choices {
  /// For each step; empty for one that is plain. A routed product has an alternative for each
  /// route. A step that stores what only wide products read has one without those stores.
  std::vector<Alternatives> steps;
  /// For each storage, whether only wide routes use it. Empty if no step is routed.
  std::vector<bool> is_spare = {};
};

Choices choices_of(const StepList& list);

using ExecutableOf = std::function<std::shared_ptr<const exec::Executable>(const Fusion&)>;

/// Stands for the alternatives in a plan, until `with_routes` replaces it.
std::shared_ptr<const exec::Executable> make_choice(const Alternatives& alternatives,
                                                    const ExecutableOf& executable_of);

/// `plan` as it runs under `verdicts`, at any depth. Nothing if it has no choice to make.
std::optional<exec::Plan> with_routes(const exec::Plan& plan, const Verdicts& verdicts);

}  // namespace adjoin::compiler
