#include "compiler/compile.hpp"

#include <string>
#include <unordered_map>
#include <utility>

#include "adjoin/cancel.hpp"
#include "base/append.hpp"
#include "base/fail.hpp"
#include "compiler/known_plans.hpp"
#include "compiler/passes/bodies.hpp"
#include "compiler/passes/channels_last.hpp"
#include "compiler/passes/check_finite.hpp"
#include "compiler/passes/donate.hpp"
#include "compiler/passes/dynamic_axes.hpp"
#include "compiler/passes/expand.hpp"
#include "compiler/passes/fuse.hpp"
#include "compiler/passes/fuse_quadratic_forms.hpp"
#include "compiler/passes/half_weights.hpp"
#include "compiler/passes/hoist.hpp"
#include "compiler/passes/keep_blocks.hpp"
#include "compiler/passes/lower.hpp"
#include "compiler/passes/merge_products.hpp"
#include "compiler/passes/merge_scalar_steps.hpp"
#include "compiler/passes/plan_memory.hpp"
#include "compiler/passes/precision.hpp"
#include "compiler/passes/simplify.hpp"
#include "compiler/passes/split_reductions.hpp"
#include "compiler/routing/products.hpp"
#include "compiler/routing/steps.hpp"
#include "exec/shared_arrays.hpp"
#include "ir/graph.hpp"
#include "ir/search.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

/// What the back end made of a list of steps.
struct Executables {
  /// Null for a step that is no fusion.
  std::vector<std::shared_ptr<const exec::Executable>> steps;
  /// As in Choices.
  std::vector<bool> is_spare;
};

void require_complete(const Graph& graph) {
  if (!graph.captures().empty()) {
    fail<GraphError>(
        "compile: expected a graph of its own, but it uses {} values of an enclosing graph",
        graph.captures().size());
  }
  if (!graph.outputs().empty()) return;
  for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
    if (ir::node_at(graph, id).op->has_effect) return;
  }
  fail<GraphError>("compile: the graph has no outputs; call set_outputs first");
}

enum class Part : std::uint8_t { Program, Body, BodyThatMayNotRun };

Stages hoisted(const Graph& graph, const CompileOptions& options, Part part,
               const InputAxes& dynamic = {}) {
  if (!options.optimize) return without_hoisting(graph);
  const Graph simple = fuse_quadratic_forms(simplify(prune_bodies(graph)));
  return hoist(simple, part == Part::BodyThatMayNotRun, FixedSpans(simple, dynamic));
}

/// The passes before hoisting.
Graph laid_out(Graph graph, const Backend& backend, const CompileOptions& options, Part part) {
  const auto stages_of_body = [&](const Graph& body, bool may_not_run) {
    const Part kind = may_not_run ? Part::BodyThatMayNotRun : Part::Body;
    return hoisted(laid_out(body, backend, options, kind), options, kind);
  };
  const Precisions precisions(options);
  const bool rounds = !precisions.is_all_f32();
  graph = expand(keep_blocks(graph), backend, rounds);
  if (rounds && options.policy) graph = pin_labelled(graph, options.policy->pinned);
  if (options.optimize) graph = merge_products(simplify(prune_bodies(graph)));
  if (rounds) graph = expand(round_to_precision(graph, precisions, part != Part::Program), backend);
  if (options.optimize) graph = keep_channels_last(graph);
  graph = lower_bodies(backend.lay_out(graph), stages_of_body);
  return rounds ? round_stacks_early(graph) : graph;
}

/// Also sets `weights`.
Stages stages_of(const Graph& graph, const Backend& backend, const CompileOptions& options,
                 const InputAxes& dynamic, RoutedWeights& weights) {
  const RoutingRules rules(options);
  RoutedGraph routed{laid_out(graph, backend, options, Part::Program)};
  if (has_routes(routed.graph, backend)) {
    routed = route_products(routed.graph, backend, rules);
  }
  if (!Precisions(options).is_all_f32()) routed.graph = keep_checks_of_weights(routed.graph);
  Stages stages = hoisted(routed.graph, options, Part::Program, dynamic);
  weights = add_preparations(stages, routed, graph.params().size());
  return stages;
}

bool has_barrier(const Graph& graph) {
  return ir::has_node(graph, [](const ir::Node& node) { return node.op == &ops::kBarrier; });
}

StepList steps_of(const Graph& graph, const Backend& backend, const CompileOptions& options,
                  const InputAxes& dynamic = {}) {
  StepList list = lower(graph, fuse(graph, backend, options.optimize), FixedSpans(graph, dynamic));
  split_reductions(list, backend.reduction_limits());
  if (options.optimize && !has_barrier(graph)) merge_scalar_steps(list);
  return list;
}

/// Compiles each distinct fusion once.
std::vector<Executables> executables_of(const std::vector<StepList>& lists, Backend& backend) {
  std::vector<const Fusion*> distinct;
  std::unordered_map<std::string, std::size_t> by_text;
  std::unordered_map<const Fusion*, std::size_t> numbers;
  const auto add = [&](const Fusion& fusion) {
    throw_if_cancelled();
    const auto [entry, is_new] = by_text.try_emplace(to_string(fusion), distinct.size());
    if (is_new) distinct.push_back(&fusion);
    numbers[&fusion] = entry->second;
  };
  std::vector<Choices> choices;
  choices.reserve(lists.size());
  for (const StepList& list : lists) {
    const Choices& own = choices.emplace_back(choices_of(list));
    for (std::size_t i = 0; i < list.steps.size(); ++i) {
      const Fusion* const fusion = std::get_if<Fusion>(&list.steps[i].work);
      if (fusion != nullptr && own.steps[i].list.empty()) add(*fusion);
      for (const Alternatives::Alternative& alternative : own.steps[i].list) {
        if (alternative.fusion) add(*alternative.fusion);
      }
    }
  }
  const auto compiled = backend.compile(distinct);
  const auto executable_of = [&](const Fusion& fusion) { return compiled[numbers.at(&fusion)]; };
  std::vector<Executables> all;
  for (const StepList& list : lists) {
    const auto& [steps, is_spare] = choices[all.size()];
    Executables& own = all.emplace_back(Executables{{}, is_spare});
    own.steps.resize(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (const Fusion* const fusion = std::get_if<Fusion>(&list.steps[i].work)) {
        own.steps[i] =
            steps[i].list.empty() ? executable_of(*fusion) : make_choice(steps[i], executable_of);
      }
    }
  }
  return all;
}

/// A kernel's own arrays have been checked, but a loop or a callback may take larger ones.
void require_room(const StepList& list, const exec::Runtime& runtime) {
  for (const Storage& storage : list.storages) {
    if (size_bytes(storage.type) <= runtime.largest_allocation()) continue;
    fail<MemoryError>("compile: an array needs {} bytes, and one on {} holds at most {}",
                      size_bytes(storage.type), to_string(runtime.device()),
                      runtime.largest_allocation());
  }
}

Array on_device(const Array& array, exec::Runtime& runtime) {
  if (array.device() == runtime.device()) return array;
  return exec::shared_copy(array, runtime.device(), [&] {
    std::shared_ptr<void> memory = runtime.allocate(array.size_bytes());
    if (array.size() > 0) runtime.upload(memory.get(), array.data(), array.size_bytes());
    return Array::adopt(array.type(), std::move(memory), runtime.device());
  });
}

/// See `Preparation::recipe`.
std::string recipe_of(const StepList& list) {
  // A small constant is likely to be made anew for each graph, so it goes by its elements.
  constexpr int64_t kMostSpelledBytes = 4096;
  std::string recipe;
  for (const Step& step : list.steps) {
    if (!std::holds_alternative<Fusion>(step.work)) return {};
    recipe += to_string(std::get<Fusion>(step.work));
    for (const int storage : step.storages) append(recipe, " s", storage);
  }
  for (const Storage& storage : list.storages) {
    append(recipe, " ", static_cast<int>(storage.kind), " ", static_cast<int64_t>(storage.position),
           " ", to_string(storage.type));
  }
  for (const Array& constant : list.constants) {
    if (constant.size_bytes() <= kMostSpelledBytes) {
      recipe.append(static_cast<const char*>(constant.data()), constant.size_bytes());
    } else {
      recipe += exec::identity_of(constant).value();
    }
  }
  return recipe;
}

exec::Slot slot_of(const Storage& storage, int64_t arena_offset, const exec::Plan& plan) {
  std::size_t first = 0;
  switch (storage.kind) {
    case Storage::Kind::Temporary:
      return {exec::Slot::Space::Arena, arena_offset, size_bytes(storage.type)};
    case Storage::Kind::Input: break;
    case Storage::Kind::Param: first = plan.first_param(); break;
    case Storage::Kind::Constant: first = plan.first_constant(); break;
    case Storage::Kind::Output: first = plan.first_output(); break;
  }
  return {exec::Slot::Space::Table, static_cast<int64_t>(first + storage.position)};
}

decltype(exec::Step::action) control_action(const ir::Node& node, Backend& backend,
                                            const CompileOptions& options);

/// For the storage of each carry that a loop updates in place, that of its first value.
std::map<int, int> first_carries(const StepList& list, const exec::Plan& plan) {
  std::map<int, int> firsts;
  for (std::size_t i = 0; i < list.steps.size(); ++i) {
    const exec::ControlFlow* const loop = exec::control_flow_of(plan.steps[i]);
    if (loop == nullptr) continue;
    const std::span storages(list.steps[i].storages);
    const std::span results = storages.last(loop->plans.front().outputs.size());
    for (const auto [input, output, is_in_place] : loop->carries) {
      if (is_in_place) firsts[results[output]] = storages[input];
    }
  }
  return firsts;
}

exec::Plan plan_of(const Graph& graph, const StepList& list, const Executables& executables,
                   Backend& backend, const CompileOptions& options) {
  require_room(list, *backend.runtime());
  exec::Plan plan{ops::types_of(graph.inputs()),
                  ops::types_of(graph.params()),
                  {},
                  ops::types_of(graph.outputs())};
  for (const Array& constant : list.constants)
    plan.constants.push_back(on_device(constant, *backend.runtime()));
  for (const Step& step : list.steps) {
    exec::Step& planned = plan.steps.emplace_back();
    planned.description = step.description;
    if (std::holds_alternative<Fusion>(step.work)) {
      planned.action = executables.steps[plan.steps.size() - 1];
    } else if (const auto* node = std::get_if<const ir::Node*>(&step.work)) {
      planned.action = control_action(**node, backend, options);
    } else {
      planned.action = std::get<exec::HostCall>(step.work);
    }
  }
  const ArenaLayout arena =
      plan_memory(list, executables.is_spare, backend.runtime()->largest_allocation(),
                  first_carries(list, plan));
  plan.arena_bytes = arena.bytes;
  plan.spare_bytes = arena.spare_bytes;
  plan.arena_cuts = arena.cuts;
  for (std::size_t i = 0; i < list.steps.size(); ++i) {
    for (const int storage : list.steps[i].storages) {
      plan.steps[i].buffers.push_back(
          slot_of(list.storages[storage], arena.offsets[storage], plan));
    }
  }
  return plan;
}

/// One kernel if the back end makes one, and otherwise a plan for each body.
decltype(exec::Step::action) control_action(const ir::Node& node, Backend& backend,
                                            const CompileOptions& options) {
  if (auto kernel = options.optimize ? backend.compile_control(node) : nullptr) return kernel;
  const auto plan_body = [&](const Graph& body, std::span<const exec::Donation> wanted) {
    std::vector<StepList> lists = {steps_of(body, backend, options)};
    std::vector<exec::Donation> donations;
    if (options.optimize) {
      donations = donate_in_pairs(lists.front(), body.inputs(), wanted);
      backend.merge_steps(lists.front(), donations);
    }
    exec::Plan plan =
        plan_of(body, lists.front(), executables_of(lists, backend).front(), backend, options);
    plan.donations = std::move(donations);
    return plan;
  };
  return std::make_shared<const exec::ControlFlow>(plan_control_flow(node, plan_body));
}

}  // namespace

Compilation compile(const Graph& graph, Backend& backend, const CompileOptions& options) {
  require_complete(graph);
  const std::vector<bool> is_donated = donated_inputs(graph, options.donate);
  if (options.policy) require_labels(graph, options.policy->pinned);
  const InputAxes dynamic = dynamic_input_axes(graph, options.dynamic_axes);
  RoutedWeights weights;
  Stages stages = stages_of(options.check_finite ? with_finite_checks(graph) : graph, backend,
                            options, dynamic, weights);
  round_shared_sources(stages, graph.params().size());
  const std::vector<std::size_t> firsts = share_graphs(stages.preparations);
  std::vector<StepList> lists = {steps_of(stages.run.graph, backend, options, dynamic)};
  std::vector<exec::Donation> donations = donate(lists.front(), graph.inputs(), is_donated);
  if (options.optimize) backend.merge_steps(lists.front(), donations);
  std::vector<std::shared_ptr<const KnownPlan>> plans(firsts.size());
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    if (firsts[i] != i) continue;
    const Graph& preparation = stages.preparations[i].graph;
    if (options.optimize) plans[i] = find_plan(preparation, *backend.runtime());
    if (!plans[i]) lists.push_back(steps_of(preparation, backend, options));
  }
  const std::vector<Executables> executables = executables_of(lists, backend);

  Compilation compilation{
      plan_of(stages.run.graph, lists.front(), executables.front(), backend, options),
      stages.run.sources,
      {},
      graph.params().size()};
  if (const Precisions precisions(options); !precisions.is_all_f32()) {
    compilation.precision = to_string(precisions);
  }
  compilation.weights = std::move(weights);
  compilation.plan.donations = std::move(donations);
  compilation.plan.is_dynamic = !dynamic.empty();
  std::size_t next_list = 1;
  for (const Stage& stage : stages.preparations) {
    std::shared_ptr<const KnownPlan>& known = plans[firsts[compilation.preparations.size()]];
    if (!known) {
      const StepList& list = lists[next_list];
      known = std::make_shared<const KnownPlan>(KnownPlan{
          stage.graph, backend.runtime().get(),
          plan_of(stage.graph, list, executables[next_list++], backend, options), recipe_of(list)});
      if (options.optimize && !known->recipe.empty()) remember(known);
    }
    compilation.preparations.push_back(
        {known->plan, stage.sources, compilation.held_count, known->recipe, known});
    compilation.held_count += compilation.preparations.back().plan.outputs.size();
  }
  return compilation;
}

}  // namespace adjoin::compiler
