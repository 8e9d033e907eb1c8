// Graphs, their operations and their transforms.
#include "adjoin/graph.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "adjoin/nn.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/transforms.hpp"
#include "binding.hpp"
#include "operands.hpp"

namespace adjoin::python {
namespace {

using OptionalValue = std::optional<Value>;

void bind_classes(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("dtype", [](const Value& self) { return to_string(self.dtype()); })
      .def_prop_ro("name", &Value::name)
      .def("graph", &Value::graph);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<std::string>())
      .def_prop_ro("name", &Graph::name)
      .def("input",
           [](Graph& self, std::string name, Shape shape, std::string_view dtype) {
             return self.input(std::move(name), std::move(shape), parse_dtype(dtype));
           })
      .def("param",
           [](Graph& self, std::string name, Shape shape, std::string_view dtype) {
             return self.param(std::move(name), std::move(shape), parse_dtype(dtype));
           })
      .def("constant", &Graph::constant)
      .def("set_outputs", &Graph::set_outputs)
      .def("set_source", &Graph::set_source)
      .def("is_same", &Graph::is)
      .def("subgraph", &Graph::subgraph)
      .def("call", [](Graph& self, const Graph& callee,
                      const std::vector<Value>& arguments) { return self.call(callee, arguments); })
      .def("inputs", &Graph::inputs)
      .def("params", &Graph::params)
      .def("outputs", &Graph::outputs)
      .def("nodes",
           [](const Graph& self) {
             nb::list nodes;
             for (Node& node : self.nodes()) {
               nodes.append(nb::make_tuple(node.op, std::move(node.operands),
                                           std::move(node.results), node.source));
             }
             return nodes;
           })
      .def("text", [](const Graph& self) { return to_string(self); })
      .def("verify", verify);

  for (const auto& [name, transform] : Table<Graph(const Graph&, const std::vector<Variable>&)>{
           {"jvp", jvp}, {"grad", grad}, {"grad_with_loss", grad_with_loss}, {"hvp", hvp}}) {
    module.def(name, transform);
  }
  module.def("promote", [](std::string_view a, std::string_view b) {
    return to_string(promote(parse_dtype(a), parse_dtype(b)));
  });
}

void bind_elementwise(nb::module_& module) {
  for (const auto& [name, operation] :
       Table<Value(const Value&)>{{"negative", negative},
                                  {"abs", abs},
                                  {"sign", sign},
                                  {"square", square},
                                  {"reciprocal", reciprocal},
                                  {"sqrt", sqrt},
                                  {"rsqrt", rsqrt},
                                  {"exp", exp},
                                  {"expm1", expm1},
                                  {"log", log},
                                  {"log1p", log1p},
                                  {"sin", sin},
                                  {"cos", cos},
                                  {"tanh", tanh},
                                  {"erf", erf},
                                  {"floor", floor},
                                  {"ceil", ceil},
                                  {"round", round},
                                  {"isnan", isnan},
                                  {"isinf", isinf},
                                  {"isfinite", isfinite},
                                  {"logical_not", logical_not},
                                  {"stop_gradient", stop_gradient},
                                  {"matrix_transpose", matrix_transpose},
                                  {"relu", nn::relu},
                                  {"sigmoid", nn::sigmoid},
                                  {"silu", nn::silu},
                                  {"softplus", nn::softplus}}) {
    module.def(name, operation);
  }
  for (const auto& row :
       Table<Value(const Operand&, const Operand&)>{{"add", add},
                                                    {"subtract", subtract},
                                                    {"multiply", multiply},
                                                    {"divide", divide},
                                                    {"floor_divide", floor_divide},
                                                    {"remainder", remainder},
                                                    {"pow", pow},
                                                    {"maximum", maximum},
                                                    {"minimum", minimum},
                                                    {"equal", equal},
                                                    {"not_equal", not_equal},
                                                    {"less", less},
                                                    {"less_equal", less_equal},
                                                    {"greater", greater},
                                                    {"greater_equal", greater_equal},
                                                    {"logical_and", logical_and},
                                                    {"logical_or", logical_or}}) {
    module.def(row.first, [operation = row.second](nb::handle a, nb::handle b) {
      return operation(to_operand(a), to_operand(b));
    });
  }
  module.def("where", [](const Value& condition, nb::handle a, nb::handle b) {
    return where(condition, to_operand(a), to_operand(b));
  });
  module.def("astype",
             [](const Value& x, std::string_view dtype) { return astype(x, parse_dtype(dtype)); });
  module.def("full",
             [](const Graph& graph, const Shape& shape, nb::handle value, std::string_view dtype) {
               return full(graph, shape, to_scalar(value), parse_dtype(dtype));
             });
  module.def("arange", [](const Graph& graph, std::int64_t count, std::string_view dtype) {
    return arange(graph, count, parse_dtype(dtype));
  });
}

void bind_layout(nb::module_& module) {
  module.def("reshape", reshape);
  for (const auto& [name, operation] :
       Table<Value(const Value&, const Axes&)>{{"broadcast_to", broadcast_to},
                                               {"permute_dims", permute_dims},
                                               {"squeeze", squeeze},
                                               {"flip", flip}}) {
    module.def(name, operation);
  }
  module.def("expand_dims", expand_dims);
  module.def("concat", concat);
  module.def("stack", stack);
  module.def("slice",
             [](const Value& x, const nb::tuple& bounds) { return slice(x, to_slices(bounds)); });
  module.def("pad", [](const Value& x, const Value& value,
                       const std::vector<std::pair<std::int64_t, std::int64_t>>& widths) {
    return pad(x, widths, value);
  });
  module.def("take",
             [](const Value& indices, const Value& x, std::int64_t axis, std::string_view mode) {
               return take(x, indices, axis, to_index_mode(mode));
             });
}

void bind_reductions(nb::module_& module) {
  for (const auto& row : Table<Value(const Value&, const ReduceOptions&)>{
           {"sum", sum}, {"mean", mean}, {"max", max}, {"min", min}}) {
    module.def(
        row.first,
        [reduce = row.second](const Value& x, std::optional<Axes> axes, bool keepdims) {
          return reduce(x, {std::move(axes), keepdims});
        },
        nb::arg(), nb::arg().none(), nb::arg());
  }
  module.def("matmul", matmul);
}

void bind_nn(nb::module_& module) {
  const auto required = nb::arg();
  const auto optional = nb::arg().none();
  module.def("gelu", nn::gelu);
  module.def("softmax", nn::softmax);
  module.def("log_softmax", nn::log_softmax);
  module.def("logsumexp", nn::logsumexp);
  module.def(
      "layer_norm",
      [](const Value& x, const OptionalValue& scale, const OptionalValue& bias, double eps) {
        return nn::layer_norm(x, scale.value_or(Value()), bias.value_or(Value()), eps);
      },
      required, optional, optional, required);
  module.def(
      "rms_norm",
      [](const Value& x, const OptionalValue& scale, double eps) {
        return nn::rms_norm(x, scale.value_or(Value()), eps);
      },
      required, optional, required);
  module.def(
      "attention",
      [](const OptionalValue& mask, const OptionalValue& offset, const Value& q, const Value& k,
         const Value& v, const OptionalValue& bias, bool causal, std::optional<std::int64_t> window,
         std::optional<double> scale) {
        return nn::attention(q, k, v,
                             {mask.value_or(Value()), bias.value_or(Value()), causal, window, scale,
                              offset.value_or(Value())});
      },
      optional, optional, required, required, required, optional, required, optional, optional);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_classes(module);
  bind_elementwise(module);
  bind_layout(module);
  bind_reductions(module);
  bind_nn(module);
  module.def("barrier", barrier);
}

}  // namespace adjoin::python
