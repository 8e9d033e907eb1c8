// Making quantised weights, graphs and models.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "adjoin/onnx.hpp"
#include "adjoin/quantize.hpp"
#include "adjoin/quantize_graph.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

using Ranges = std::map<std::string, std::pair<float, float>>;

void make_options(QuantizeOptions* self, std::string_view weights, std::string_view embeddings,
                  std::vector<std::string> exclude, bool constants, const Ranges& ranges,
                  bool is_dynamic) {
  QuantizeOptions options{parse_dtype(weights), parse_dtype(embeddings), std::move(exclude),
                          constants};
  options.dynamic_activations = is_dynamic;
  for (const auto& [name, range] : ranges) options.activations[name] = {range.first, range.second};
  new (self) QuantizeOptions(std::move(options));
}

Ranges ranges_of(const Calibrator& calibrator, double percentile) {
  Ranges ranges;
  for (const auto& [name, range] : calibrator.ranges(percentile)) {
    ranges[name] = {range.low, range.high};
  }
  return ranges;
}

}  // namespace

void bind_quantization(nb::module_& module) {
  const nb::call_guard<Unlocked> unlocked;
  module.def(
      "quantize",
      [](const Array& numbers, std::string_view dtype) {
        return quantize(numbers, parse_dtype(dtype));
      },
      unlocked);
  module.def(
      "fake_quantize",
      [](const Value& scale, const Value& zero_point, const Value& x, std::int64_t quant_min,
         std::int64_t quant_max, std::optional<std::int64_t> axis) {
        return fake_quantize(x, scale, zero_point, {quant_min, quant_max, axis});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());

  nb::class_<QuantizeOptions>(module, "QuantizeOptions").def("__init__", make_options);
  nb::class_<Quantizer>(module, "Quantizer")
      .def(nb::init<QuantizeOptions>())
      .def(
          "quantize",
          [](Quantizer& self, const Graph& graph, const NamedArrays& params) {
            QuantizedGraph result = self.quantize(graph, params);
            return std::pair(std::move(result.graph), std::move(result.params));
          },
          unlocked);
  module.def("quantize_model", &Model::quantized, unlocked);
  nb::class_<Calibrator>(module, "Calibrator")
      .def(nb::init<Session>())
      .def(
          "observe",
          [](Calibrator& self, const Graph& graph, const NamedArrays& params,
             const std::vector<NamedArrays>& samples) { self.observe(graph, params, samples); },
          unlocked)
      .def("ranges", ranges_of);
}

}  // namespace adjoin::python
