// Models, saved programs and weights.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "adjoin/onnx.hpp"
#include "adjoin/saved_program.hpp"
#include "adjoin/weights.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

nb::list describe(const std::vector<ModelPort>& ports) {
  nb::list described;
  for (const ModelPort& port : ports) {
    nb::object shape = nb::none();
    if (port.dimensions) {
      nb::list axes;
      for (const auto& [extent, name] : *port.dimensions) {
        axes.append(extent || name.empty() ? nb::cast(extent) : nb::cast(name));
      }
      shape = nb::tuple(axes);
    }
    described.append(nb::make_tuple(port.name, shape, to_string(port.dtype)));
  }
  return described;
}

nb::object as_text(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

/// Numbers stay arrays, which the package turns into Python's.
nb::object describe(const MetadataValue& value) {
  if (const auto* numbers = std::get_if<Array>(&value.content)) return wrap(*numbers);
  if (const auto* text = std::get_if<std::string>(&value.content)) return as_text(*text);
  nb::list items;
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value.content)) {
    for (const std::string& text : *texts) items.append(as_text(text));
  } else {
    for (const auto& list : std::get<std::vector<MetadataValue>>(value.content)) {
      items.append(describe(list));
    }
  }
  return items;
}

std::span<const std::byte> as_span(const nb::bytes& contents) {
  return {static_cast<const std::byte*>(contents.data()), contents.size()};
}

/// Binds `name`_file and `name`_bytes to the two forms of a reader.
template <class Result>
void bind_reader(nb::module_& module, const std::string& name,
                 Result (*from_file)(const std::string&),
                 Result (*from_bytes)(std::span<const std::byte>)) {
  module.def((name + "_file").c_str(), [from_file](const nb::bytes& path) {
    const std::string text = to_path(path);
    const Unlocked unlocked;
    return from_file(text);
  });
  module.def((name + "_bytes").c_str(), [from_bytes](const nb::bytes& contents) {
    const std::span bytes = as_span(contents);
    const Unlocked unlocked;
    return from_bytes(bytes);
  });
}

/// The program, and the inputs that it donates.
template <class Source>
nb::tuple load(const Source& source, const Session& session, const std::vector<CustomOp>& ops) {
  std::vector<std::string> donated;
  const Program program = [&] {
    const Unlocked unlocked;
    const SavedProgram saved = read_program(source, ops);
    donated = saved.options.donate;
    return load_program(saved, session);
  }();
  return nb::make_tuple(program, donated);
}

void bind_saved_programs(nb::module_& module) {
  using Ops = std::vector<CustomOp>;
  module.def("save_program", [](const Program& program, const nb::bytes& path) {
    const std::string text = to_path(path);
    const Unlocked unlocked;
    program.save(text);
  });
  module.def("load_program_file", [](const nb::bytes& path, const Session& session,
                                     const Ops& ops) { return load(to_path(path), session, ops); });
  module.def("load_program_bytes",
             [](const nb::bytes& contents, const Session& session, const Ops& ops) {
               return load(as_span(contents), session, ops);
             });
}

}  // namespace

std::function<Array(const std::string&)> to_reader(nb::handle read) {
  return [read](const std::string& name) {
    const nb::gil_scoped_acquire locked;
    return nb::cast<Array>(read(name));
  };
}

void bind_files(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("name", &Model::name)
      .def("inputs", [](const Model& self) { return describe(self.inputs()); })
      .def("outputs", [](const Model& self) { return describe(self.outputs()); })
      .def("dynamic_axes", &Model::dynamic_axes)
      .def("params", &Model::params)
      .def("graph", [](const Model& self, const NamedShapes& shapes, const nb::callable& read) {
        const Unlocked unlocked;
        return self.graph(shapes, to_reader(read));
      });
  bind_reader<Model>(module, "load_onnx", load_onnx, load_onnx);
  bind_saved_programs(module);
  bind_reader<NamedArrays>(module, "load_weights", load_weights, load_weights);
  nb::class_<Metadata>(module, "Metadata").def("values", [](const Metadata& self) {
    nb::dict values;
    for (const auto& [key, value] : self.values()) values[as_text(key)] = describe(value);
    return values;
  });
  bind_reader<Metadata>(module, "load_metadata", load_metadata, load_metadata);
  module.def("save_weights", [](const nb::bytes& path, const NamedArrays& weights,
                                const std::map<std::string, std::string>& metadata) {
    const std::string text = to_path(path);
    const Unlocked unlocked;
    save_weights(text, weights, {metadata});
  });
}

}  // namespace adjoin::python
