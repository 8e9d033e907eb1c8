// Loops and branches. Each Python function is first given the graph of its body.
#include "adjoin/control.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"

namespace adjoin::python {
namespace {

using Values = std::vector<Value>;
/// Values, each with whether it is weak.
using Marked = std::vector<std::pair<Value, bool>>;
using Count = std::optional<std::int64_t>;

Values values_of(const Marked& marked) {
  Values values;
  for (const auto& [value, is_weak] : marked) values.push_back(value.with_weakness(is_weak));
  return values;
}

Marked marked(std::span<const Value> values) {
  Marked result;
  for (const Value& value : values)
    result.emplace_back(value.with_weakness(false), value.is_weak());
  return result;
}

// A tree may have no leaves, so an anchor goes first: a value that names the graph, and that the
// compiler drops.

Values anchored(const Graph& graph, const Marked& rest) {
  Values values = values_of(rest);
  values.insert(values.begin(), full(graph, {}, false, DType::Bool));
  return values;
}

Marked without_anchor(const Values& values) { return marked(std::span(values).subspan(1)); }

Values call(nb::handle function, const Values& given) {
  return values_of(nb::cast<Marked>(function(given.front().graph(), without_anchor(given))));
}

Values after_anchor(const Values& given, Values rest) {
  rest.insert(rest.begin(), given.front());
  return rest;
}

std::pair<Marked, Marked> bound_scan(nb::handle step, const Graph& graph, const Marked& init,
                                     const Marked& xs, Count length, bool reverse,
                                     Count checkpoint_every) {
  const auto traced = [&](const Values& carry, const Values& x) {
    const auto [next, ys] = nb::cast<std::pair<Marked, Marked>>(
        step(carry.front().graph(), without_anchor(carry), marked(x)));
    return ScanResult{after_anchor(carry, values_of(next)), values_of(ys)};
  };
  const ScanResult result =
      scan(traced, anchored(graph, init), values_of(xs), {length, reverse, checkpoint_every});
  return {without_anchor(result.carry), marked(result.ys)};
}

Marked bound_while_loop(nb::handle condition, nb::handle step, const Graph& graph,
                        const Marked& init, Count max_steps) {
  return without_anchor(
      while_loop([&](const Values& carry) { return call(condition, carry).at(0); },
                 [&](const Values& carry) { return after_anchor(carry, call(step, carry)); },
                 anchored(graph, init), {max_steps}));
}

Marked bound_cond(nb::handle if_true, nb::handle if_false, const Graph& graph,
                  const Value& predicate, const Marked& operands) {
  return marked(cond(
      predicate, [&](const Values& given) { return call(if_true, given); },
      [&](const Values& given) { return call(if_false, given); }, anchored(graph, operands)));
}

}  // namespace

void bind_control(nb::module_& module) {
  const auto required = nb::arg();
  const auto optional = nb::arg().none();
  module.def("scan", bound_scan, required, required, required, required, optional, required,
             optional);
  module.def("while_loop", bound_while_loop, required, required, required, required, optional);
  module.def("cond", bound_cond);
}

}  // namespace adjoin::python
