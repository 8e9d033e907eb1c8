// Transforms of Python functions that take a list of values and return one.
#include "adjoin/transforms.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "adjoin/functions.hpp"
#include "adjoin/precision.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

using Values = std::vector<Value>;

/// Graphs keep no function, so each is called and dropped under the GIL.
adjoin::Function to_function(nb::callable callable) {
  return [callable = std::move(callable)](const Values& arguments) {
    return nb::cast<Values>(callable(arguments));
  };
}

template <Linearization (*transform)(const adjoin::Function&, const Values&, std::size_t)>
nb::tuple linearized(nb::callable function, const Values& primals, std::size_t aux_count) {
  const auto [values, derivative] = transform(to_function(function), primals, aux_count);
  return nb::make_tuple(values, derivative.residuals, derivative.graph);
}

template <adjoin::Function (*transform)(adjoin::Function, DerivativeOptions)>
Values jacobians(nb::callable function, const Values& primals, std::size_t aux_count) {
  std::vector<std::size_t> all(primals.size());
  std::iota(all.begin(), all.end(), 0);
  return transform(to_function(function), {all, aux_count})(primals);
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<adjoin::Function>(module, "Transformed")
      .def("__call__",
           [](const adjoin::Function& self, const Values& arguments) { return self(arguments); });

  module.def("linearize", linearized<linearize>);
  module.def("vjp", linearized<vjp>);
  module.def("jacfwd", jacobians<jacfwd>);
  module.def("jacrev", jacobians<jacrev>);
  module.def("vmap_graph", [](const Graph& graph, const std::vector<Variable>& inputs,
                              std::int64_t size) { return vmap(graph, inputs, size); });
  module.def("vmap", [](nb::callable function, const BatchAxes& in_axes, const BatchAxes& out_axes,
                        std::int64_t size) {
    return vmap(to_function(function), {in_axes, out_axes, size});
  });
  module.def("checkpoint", [](nb::callable function) { return checkpoint(to_function(function)); });
  module.def("pin_value", [](const Value& value) { return pin_f32(value); });
  module.def("pin_function", [](nb::callable function) { return pin_f32(to_function(function)); });
  module.def("custom_jvp", [](nb::callable function, nb::callable rule) {
    return custom_jvp(to_function(function), to_function(rule));
  });
  module.def("custom_vjp", [](nb::callable function, nb::callable forward, nb::callable backward) {
    return custom_vjp(to_function(function), to_function(forward), to_function(backward));
  });
}

}  // namespace adjoin::python
