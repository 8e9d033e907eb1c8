#include "compiler/routing/products.hpp"

#include <algorithm>
#include <optional>

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "compiler/halves.hpp"
#include "compiler/passes/bodies.hpp"
#include "compiler/passes/half_weights.hpp"
#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using ir::NodeId;
using transforms::Loop;
using transforms::Role;
using Values = std::vector<Value>;

std::vector<TensorType> infer_routed(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                     const ir::Attributes& /*attributes*/) {
  return ops::kDot.infer(ops::kDot, operands.first(2), {});
}

/// The other forms of a value that the precision pass rounded. Most of them are never used.
struct Forms {
  /// Before rounding. No value if it was not rounded.
  Value exact;
  /// For judged weights: the value without its range check, and `exact` as it is held while one of
  /// `weights` is wide.
  Value unchecked = {};
  Value held = {};
  WeightNumbers weights = {};
  /// If it is matrices side by side, the columns of the widest.
  std::optional<int64_t> columns = std::nullopt;
};

/// Further parameters, and the values that a preparation computes for them.
struct Extra {
  /// A weight's half and its original, or else originals that are joined.
  Values params;
  Values results;
  WeightNumbers weights;
  /// For a weight: the parameter and the result that stand for its half where that is not a routed
  /// product's operand, and must be in range.
  Value checked_param = {};
  Value checked_result = {};
  int64_t slices = 1;
};

MatrixUnit unit_for(const Value& a, const Value& b, const Backend& backend) {
  const Value left = as_stored(a);
  const Value right = as_stored(b);
  if (!left || !right || left.dtype() != right.dtype()) return MatrixUnit::Unrouted;
  return backend.matrix_unit(left.dtype());
}

/// A reshape of another view may need a copy. That must be a step of its own, which the cooperative
/// route skips, or else it would draw its source's work away from the kernel that rounds it.
Value set_apart(const Value& exact) {
  const Value inner = without_reshapes(exact);
  if (inner.is(exact) || ir::node_of(inner).op->family != ir::Family::View) return exact;
  const Viewed viewed(exact);
  return viewed.of(barrier({viewed.base()}).front());
}

std::size_t position_of(const Value& param) {
  return ir::node_of(param).attributes.integer("position");
}

/// Adds a parameter whose name is longer than any of the user's.
class ParamMaker {
 public:
  explicit ParamMaker(const Graph& original) {
    for (const Value& leaf : ir::leaves_of(original)) {
      prefix_.resize(std::max(prefix_.size(), leaf.name().size()), '_');
    }
  }

  Value like(Graph graph, const Value& value) {
    return graph.param(prefix_ + std::to_string(count_++), value.shape(), value.dtype());
  }

 private:
  std::string prefix_ = "_";
  int64_t count_ = 0;
};

class Router {
 public:
  Router(const Graph& graph, const Backend& backend, const RoutingRules& rules)
      : backend_(backend), rules_(rules), target_(ir::with_leaves_of(graph)), params_(graph) {
    target_.set_outputs(replay(target_, graph, ir::leaves_of(target_), {}));
  }

  const Graph& target() const { return target_; }
  /// Each depends on earlier ones alone.
  const std::vector<Extra>& extras() const { return extras_; }

 private:
  /// `given` has the forms of a body's inputs, and is empty for the program itself. The recursion
  /// is only as deep as bodies nest.
  Values replay(const Graph& target, const Graph& source, const Values& leaves,
                const std::vector<Forms>& given) {
    std::vector<Forms> forms(ir::node_count(source));
    const Values inputs = source.inputs();
    for (std::size_t i = 0; i < given.size(); ++i) forms[ir::ref_of(inputs[i]).node] = given[i];
    const std::vector<bool> is_weight =
        &target == &target_ ? fixed_nodes(source) : std::vector<bool>(forms.size());

    const auto rule = [&](const Graph&, NodeId id, const ir::Call& call) -> ir::Replacement {
      const ir::Node& node = ir::node_at(source, id);
      std::vector<Forms> operands;
      for (const ir::Ref operand : node.operands) operands.push_back(forms[operand.node]);
      if (node.op == &ops::kDot) return routed(call, operands[0], operands[1]);
      if (transforms::is_control_flow(call.op)) return with_routed_bodies(target, call, operands);
      if (is_narrowing(source, node) && is_range_check(ir::node_of(call.operands[0]).op)) {
        forms[id].exact = ir::operand_of(call.operands[0], 0);
        if (is_weight[id] && rules_.judges_weights()) return Values{judged(call, forms[id])};
      } else if (is_widening(source, node)) {
        forms[id] = operands[0];
        if (Value& half = forms[id].unchecked) half = astype(half, DType::F32);
      } else if (node.op->family == ir::Family::View) {
        forms[id] = viewed(call, operands[0]);
      } else if (node.op == &ops::kConcat && is_half(node.results[0].dtype)) {
        forms[id] = joined(call, operands, is_weight[id]);
      }
      return std::nullopt;
    };
    return ir::replay(target, source, leaves, rule);
  }

  /// Completes the forms of a weight that `call` rounds, and returns what replaces the call.
  Value judged(const ir::Call& call, Forms& forms) {
    const Value checked = ir::apply(call.op, {call.operands[0]}, call.attributes);
    forms.unchecked = params_.like(target_, checked);
    forms.held = params_.like(target_, forms.exact);
    forms.weights = {std::ssize(extras_)};
    extras_.push_back({{forms.unchecked, forms.held},
                       {astype(forms.exact, checked.dtype()), forms.exact},
                       forms.weights,
                       params_.like(target_, checked),
                       checked});
    return extras_.back().checked_param;
  }

  static Forms viewed(const ir::Call& call, Forms forms) {
    for (Value* form : {&forms.exact, &forms.unchecked, &forms.held}) {
      if (*form) *form = ir::apply(call.op, {*form}, call.attributes);
    }
    forms.columns.reset();
    return forms;
  }

  Forms joined(const ir::Call& call, const std::vector<Forms>& pieces, bool is_weight) {
    Values exact;
    Values unchecked;
    Values held;
    WeightNumbers weights;
    int64_t columns = 0;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const Forms& piece = pieces[i];
      exact.push_back(piece.exact ? piece.exact : astype(call.operands[i], DType::F32));
      unchecked.push_back(piece.unchecked ? piece.unchecked : call.operands[i]);
      held.push_back(piece.held ? piece.held : exact.back());
      weights.insert(weights.end(), piece.weights.begin(), piece.weights.end());
      columns = std::max(columns, call.operands[i].extent(-1));
    }
    Forms forms{.exact = ir::apply(ops::kConcat, exact, call.attributes), .columns = columns};
    if (!is_weight || weights.empty()) return forms;
    forms.unchecked = ir::apply(ops::kConcat, unchecked, call.attributes);
    forms.held = params_.like(target_, forms.exact);
    forms.weights = weights;
    extras_.push_back({{forms.held}, {ir::apply(ops::kConcat, held, call.attributes)}, weights});
    return forms;
  }

  ir::Replacement routed(const ir::Call& call, const Forms& left, const Forms& right) const {
    const Value a = call.operands[0];
    const Value b = call.operands[1];
    const MatrixUnit unit = unit_for(a, b, backend_);
    if (unit == MatrixUnit::Unrouted) return std::nullopt;

    std::optional<Verdict> verdict = rules_.on_product(unit, right.columns.value_or(b.extent(-1)));
    if (!verdict && left.held && right.held) verdict = {true, "both operands are weights"};
    if (!verdict && !left.held && !right.held) verdict = {false, "it has no f32 weight to judge"};

    const auto either = [](const Value& first, const Value& second) {
      return first ? first : second;
    };
    Values operands = {a, b};
    WeightNumbers weights;
    if (!verdict) {
      operands = {either(left.unchecked, a), either(right.unchecked, b),
                  either(left.held, set_apart(either(left.exact, a))),
                  either(right.held, set_apart(either(right.exact, b)))};
      weights = left.held ? left.weights : right.weights;
    } else if (verdict->is_wide) {
      operands = {either(left.exact, a), either(right.exact, b)};
    }
    return Values{ir::apply(kRoutedDot, operands,
                            {{"reason", verdict ? verdict->reason : ""},
                             {"is_wide", int64_t{verdict && verdict->is_wide}},
                             {"has_tiles", int64_t{unit != MatrixUnit::Missing}},
                             {"weights", weights}})};
  }

  /// Hands the operands' forms to the bodies, as further operands.
  Values with_routed_bodies(const Graph& target, const ir::Call& call, std::vector<Forms> forms) {
    std::optional<Loop> loop;
    if (transforms::is_loop(call.op)) loop = Loop::of(call.attributes);
    Values operands(call.operands.begin(), call.operands.end());
    for (std::size_t i = 0; i < forms.size(); ++i) {
      const Role role = loop ? loop->inputs[i] : Role::Invariant;
      if (role == Role::Carry) forms[i] = {};
      // A view would have to be copied, even while there is nothing to copy.
      if (forms[i].held && !ir::node_of(forms[i].held).operands.empty()) {
        forms[i] = {forms[i].exact};
      }
      if (role == Role::Slice && forms[i].weights.size() == 1 &&
          ir::is(forms[i].held, ir::kParam)) {
        extras_[forms[i].weights.front()].slices = forms[i].held.extent(0);
      }
      for (const Value& form : {forms[i].exact, forms[i].unchecked, forms[i].held}) {
        if (!form) continue;
        operands.push_back(form);
        if (loop) loop->inputs.push_back(role);
      }
    }
    if (loop) {
      loop->body = routed_body(loop->body, forms);
      return transforms::apply_loop(target, *loop, operands);
    }
    const auto [if_false, if_true] = transforms::branches_of(call.attributes);
    return transforms::apply_cond(
        target, {routed_body(if_false, forms), routed_body(if_true, forms)}, operands);
  }

  Graph routed_body(const Graph& body, std::vector<Forms> forms) {
    Graph copy = ir::with_leaves_of(body);
    const Values leaves = copy.inputs();
    int64_t count = 0;
    for (std::size_t i = 0; i < forms.size(); ++i) {
      for (Value* form : {&forms[i].exact, &forms[i].unchecked, &forms[i].held}) {
        if (!*form) continue;
        *form = copy.input("form" + std::to_string(count++), leaves[i].shape(), form->dtype());
      }
    }
    copy.set_outputs(replay(copy, body, leaves, forms));
    return copy;
  }

  const Backend& backend_;
  const RoutingRules& rules_;
  Graph target_;
  ParamMaker params_;
  std::vector<Extra> extras_;
};

/// By position.
std::vector<bool> used_params(const Graph& graph) {
  const std::vector<int> uses = use_counts(graph);
  std::vector<bool> is_used;
  for (const Value& param : graph.params()) is_used.push_back(uses[ir::ref_of(param).node] > 0);
  return is_used;
}

}  // namespace

constexpr ir::OpDef kRoutedDot{
    .name = "dot", .infer = infer_routed, .precision_class = ir::PrecisionClass::Product};

bool has_routes(const Graph& graph, const Backend& backend) {
  for (NodeId id = 0; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (node.op == &ops::kDot &&
        unit_for(ir::value_at(graph, node.operands[0]), ir::value_at(graph, node.operands[1]),
                 backend) != MatrixUnit::Unrouted) {
      return true;
    }
    for (const auto& [name, attribute] : node.attributes.entries()) {
      const auto* const body = std::get_if<Graph>(&attribute);
      if (body != nullptr && has_routes(*body, backend)) return true;
    }
  }
  return false;
}

RoutedGraph route_products(const Graph& graph, const Backend& backend, const RoutingRules& rules) {
  const Router router(graph, backend, rules);
  const Graph pruned = prune_bodies(router.target());
  std::vector<bool> is_used = used_params(pruned);

  // Only the further parameters that are used remain, the latest first, as preparations must be.
  RoutedGraph routed{ir::with_leaves_of(graph), {}, {rules, router.extras().size()}};
  ParamMaker maker(graph);
  Values params = routed.graph.params();
  params.resize(is_used.size());
  const auto uses = [&](const Value& param) { return param && is_used[position_of(param)]; };
  for (std::size_t number = router.extras().size(); number-- > 0;) {
    Extra extra = router.extras()[number];
    const bool is_routed = uses(extra.params.back());
    if (uses(extra.checked_param)) {
      extra.results.front() = extra.checked_result;
    } else if (!is_routed) {
      continue;
    }
    if (!is_routed) extra.results.resize(1);
    for (std::size_t i = 0; i < extra.results.size(); ++i) {
      params[position_of(extra.params[i])] = maker.like(routed.graph, extra.results[i]);
    }
    const Value first = params[position_of(extra.params.front())];
    if (extra.checked_param) params[position_of(extra.checked_param)] = first;
    if (is_routed && extra.checked_param) {
      routed.weights.judged[position_of(first)] = {extra.weights.front(), extra.slices};
    } else if (is_routed) {
      routed.weights.joined[position_of(first)] = extra.weights;
    }
    Stage& stage = routed.preparations.emplace_back(stage_computing(extra.results));
    stage.graph = keep_checks_of_weights(prune_bodies(stage.graph));
    for (const HeldIndex source : stage.sources) is_used[source] = true;
  }
  for (Stage& stage : routed.preparations) {
    for (HeldIndex& source : stage.sources) source = position_of(params[source]);
  }
  routed.graph.set_outputs(
      ir::replay(routed.graph, pruned, transforms::join(routed.graph.inputs(), params), {}));
  return routed;
}

RoutedWeights add_preparations(Stages& stages, const RoutedGraph& routed, std::size_t param_count) {
  const std::size_t further = routed.graph.params().size() - param_count;
  std::size_t hoisted = 0;
  for (const Stage& stage : stages.preparations) hoisted += stage.graph.outputs().size();
  const auto renumber = [&](Stage& stage) {
    for (HeldIndex& source : stage.sources) {
      if (source < param_count) continue;
      source = source < param_count + further ? source + hoisted : source - further;
    }
  };
  stages.preparations = transforms::join(std::move(stages.preparations), routed.preparations);
  renumber(stages.run);
  std::ranges::for_each(stages.preparations, renumber);

  RoutedWeights weights{routed.weights.rules, routed.weights.count};
  for (const auto& [first, weight] : routed.weights.judged)
    weights.judged[first + hoisted] = weight;
  for (const auto& [first, pieces] : routed.weights.joined)
    weights.joined[first + hoisted] = pieces;
  return weights;
}

}  // namespace adjoin::compiler
