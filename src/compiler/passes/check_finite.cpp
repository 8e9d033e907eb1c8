#include "compiler/passes/check_finite.hpp"

#include <algorithm>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ir/rewrite.hpp"

namespace adjoin::compiler {
namespace {

using Values = std::vector<Value>;

/// The worst that a value holds.
enum class Severity : std::uint8_t { Finite, Infinite, NotANumber };

/// A scalar for each of `values` that can hold anything but finite numbers.
Values severities_of(std::span<const Value> values) {
  Values severities;
  for (const Value& value : values) {
    if (!is_inexact(value.dtype()) || value.size() == 0) continue;
    severities.push_back(
        max(astype(logical_not(isfinite(value)), DType::I32) + astype(isnan(value), DType::I32)));
  }
  return severities;
}

Severity worst_of(std::span<const Array> severities, Severity least) {
  for (const Array& severity : severities) {
    least = std::max(least, static_cast<Severity>(severity.item<std::int32_t>()));
  }
  return least;
}

/// Has a run fail if `results` are worse than both `operands` and what is `tolerated`.
void watch(std::span<const Value> results, std::span<const Value> operands, Severity tolerated,
           const std::string& subject, const std::string& note) {
  Values severities = severities_of(results);
  const std::size_t count = severities.size();
  if (count == 0) return;
  for (const Value& severity : severities_of(operands)) severities.push_back(severity);
  const auto judge = [=](std::span<const Array> arrays) {
    const Severity found = worst_of(arrays.first(count), Severity::Finite);
    if (found <= worst_of(arrays.subspan(count), tolerated)) return;
    fail<FloatingPointError>("{} {}{}", subject, found == Severity::Infinite ? "infinity" : "NaN",
                             note);
  };
  debug::callback(judge, severities);
}

/// The recursion is only as deep as bodies nest.
void add_checked_nodes(Graph& target, const Graph& source) {
  const auto check = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
    if (call.operands.empty() || call.op.family == ir::Family::View) return std::nullopt;
    ir::Attributes attributes = call.attributes;
    for (const auto& [name, attribute] : call.attributes.entries()) {
      const auto* body = std::get_if<Graph>(&attribute);
      if (body == nullptr || body->outputs().empty()) continue;
      Graph checked = ir::with_leaves_of(*body);
      add_checked_nodes(checked, *body);
      attributes = attributes.with(name, checked);
    }
    Values results = ir::apply_in(target, call.op, call.operands, std::move(attributes));
    if (results.empty()) return results;

    std::string note = " in " + to_string(results.front().type());
    if (const ir::OpDef* composite = ir::node_at(source, id).tags.composite) {
      note += fmt::format(", as part of {}", composite->name);
    }
    watch(results, call.operands, Severity::Finite, fmt::format("{} produced", call.op.name),
          note + ir::source_note(target));
    return results;
  };
  target.set_outputs(ir::replay(target, source, ir::leaves_of(target), check));
}

}  // namespace

Graph with_finite_checks(const Graph& graph) {
  Graph target = ir::with_leaves_of(graph);
  for (const Value& leaf : ir::leaves_of(target)) {
    const char* const kind = ir::is(leaf, ir::kInput) ? "input" : "parameter";
    watch({&leaf, 1}, {}, Severity::Infinite, fmt::format("{} {:?} holds", kind, leaf.name()), "");
  }
  add_checked_nodes(target, graph);
  return target;
}

}  // namespace adjoin::compiler
