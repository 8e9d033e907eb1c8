// From a decoded file and its input shapes to a graph.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "adjoin/jit.hpp"
#include "adjoin/onnx.hpp"
#include "adjoin/quantize_graph.hpp"
#include "base/fail.hpp"
#include "compiler/passes/raise.hpp"
#include "formats/onnx/file.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/scope.hpp"

namespace adjoin {
namespace onnx {
namespace {

/// Checks the shapes that a caller gives against those that the file declares.
class ShapeBinder {
 public:
  ShapeBinder(const File& file, const NamedShapes& shapes) : shapes_(shapes) {
    for (const auto& [name, shape] : shapes) {
      if (std::ranges::find(file.inputs, name, &ModelPort::name) != file.inputs.end()) continue;
      std::string names;
      for (const ModelPort& input : file.inputs) {
        names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name);
      }
      fail<BindingError>("the model has no input '{}'; it has {}", name,
                         names.empty() ? "none" : names);
    }
  }

  Shape shape_of(const ModelPort& input) {
    const auto given = shapes_.find(input.name);
    if (given == shapes_.end()) return fixed_shape(input);
    if (input.dimensions) check(input, given->second);
    return given->second;
  }

 private:
  /// The extent that a symbolic dimension took, and from which input.
  struct Binding {
    int64_t extent = 0;
    std::string_view input;
  };

  static Shape fixed_shape(const ModelPort& input) {
    const auto is_fixed = [](const Dimension& dimension) { return dimension.extent.has_value(); };
    if (!input.dimensions || !std::ranges::all_of(*input.dimensions, is_fixed)) {
      fail<BindingError>("the model's input '{}' is missing; expected {}", input.name,
                         to_string(input));
    }
    Shape shape;
    for (const Dimension& dimension : *input.dimensions) shape.push_back(*dimension.extent);
    return shape;
  }

  void check(const ModelPort& input, const Shape& shape) {
    const auto fits = [](const Dimension& dimension, int64_t extent) {
      return dimension.extent.value_or(extent) == extent;
    };
    if (!std::ranges::equal(*input.dimensions, shape, fits)) {
      fail<ShapeError>("the model's input '{}' must be {}, got shape {}", input.name,
                       to_string(input), to_string(shape));
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& symbol = (*input.dimensions)[axis].name;
      if (symbol.empty()) continue;
      const Binding& first = bindings_.insert({symbol, {shape[axis], input.name}}).first->second;
      if (first.extent == shape[axis]) continue;
      fail<ShapeError>("the model's dimension '{}' is {} in input '{}', but {} in input '{}'",
                       symbol, first.extent, first.input, shape[axis], input.name);
    }
  }

  const NamedShapes& shapes_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

Graph build_graph(const File& file, const NamedShapes& shapes, const InputReader& read) {
  Graph graph(file.name);
  ShapeBinder binder(file, shapes);
  std::vector<Value> arguments;
  for (const ModelPort& input : file.inputs)
    arguments.push_back(graph.input(input.name, binder.shape_of(input), input.dtype));
  for (const auto& [name, array] : file.params)
    arguments.push_back(graph.param(name, array.shape(), array.dtype()));

  Import import{Knowledge(graph, read)};
  std::vector<Value> outputs;
  try {
    outputs = Scope(import, graph).run(file.main, arguments);
  } catch (const FormatError& error) {
    fail<FormatError>("{} is malformed: {}", file.source_name, error.what());
  }
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    const ModelPort& port = file.outputs[position];
    if (outputs[position].dtype() == port.dtype) continue;
    fail<DTypeError>("the model declares its output '{}' as {}, but computes {}", port.name,
                     to_string(port), to_string(outputs[position].type()));
  }
  graph.set_source({});
  graph.set_outputs(outputs);
  return graph;
}

/// Without an example, each free dimension is 1.
Graph example_graph(const Model& model, const NamedArrays& example) {
  NamedShapes shapes;
  for (const auto& [name, array] : example) shapes[name] = array.shape();
  const auto read = [&](const std::string& name) {
    if (model.params().contains(name)) return model.params().at(name);
    if (example.contains(name)) return example.at(name);
    fail<BindingError>("a shape depends on the elements of '{}', which are not given", name);
  };
  if (!example.empty()) return model.graph(shapes, read);
  for (const ModelPort& input : model.inputs()) {
    if (!input.dimensions) continue;
    Shape& shape = shapes[input.name];
    for (const Dimension& axis : *input.dimensions) shape.push_back(axis.extent.value_or(1));
  }
  try {
    return model.graph(shapes, read);
  } catch (const Error& error) {
    fail<BindingError>(
        "quantize: the model needs an example of its inputs, since with 1 for each free dimension: "
        "{}",
        error.what());
  }
}

void count_operators(const Body& body, std::map<std::string, int64_t>& counts) {
  for (const FileNode& node : body.nodes) {
    ++counts[node.type];
    for (const Attribute& attribute : node.attributes) {
      if (attribute.body() != nullptr) count_operators(*attribute.body(), counts);
    }
  }
}

}  // namespace
}  // namespace onnx

struct Model::State : onnx::File {
  /// Both are set in a quantised model, whose packed weights are donated in the file's `params`.
  std::optional<Quantizer> quantizer = std::nullopt;
  NamedArrays quantized_params = {};
};

std::string to_string(const ModelPort& port) {
  if (!port.dimensions) return fmt::format("{}[...]", to_string(port.dtype));
  std::string extents;
  for (const Dimension& dimension : *port.dimensions) {
    if (!extents.empty()) extents += ", ";
    if (dimension.extent) {
      extents += std::to_string(*dimension.extent);
    } else {
      extents += dimension.name.empty() ? "?" : dimension.name;
    }
  }
  return fmt::format("{}[{}]", to_string(port.dtype), extents);
}

const std::string& Model::name() const { return state_->name; }

const std::vector<ModelPort>& Model::inputs() const { return state_->inputs; }

const std::vector<ModelPort>& Model::outputs() const { return state_->outputs; }

const NamedArrays& Model::params() const {
  return state_->quantizer ? state_->quantized_params : state_->params;
}

DynamicAxes Model::dynamic_axes() const {
  DynamicAxes axes;
  for (const ModelPort& input : inputs()) {
    if (!input.dimensions) continue;
    for (int64_t axis = 0; axis < std::ssize(*input.dimensions); ++axis) {
      if (!(*input.dimensions)[axis].extent) axes[input.name].push_back(axis);
    }
  }
  return axes;
}

int64_t Model::opset() const { return state_->opset; }

std::map<std::string, int64_t> Model::operator_counts() const {
  std::map<std::string, int64_t> counts;
  onnx::count_operators(state_->main, counts);
  for (const auto& [name, function] : state_->functions)
    onnx::count_operators(function->body, counts);
  return counts;
}

Graph Model::graph(const NamedShapes& shapes, const InputReader& read) const {
  const Graph graph = compiler::raise_composites(onnx::build_graph(*state_, shapes, read));
  return state_->quantizer ? state_->quantizer->rewrite(graph) : graph;
}

Model Model::quantized(const QuantizeOptions& options, const NamedArrays& example) const {
  if (state_->quantizer) fail<ArgumentError>("quantize: the model is quantised already");
  auto state = std::make_shared<State>(*state_);
  const Graph floats = onnx::example_graph(*this, example);
  state->quantized_params = state->quantizer.emplace(options).quantize(floats, params()).params;
  for (auto& [name, array] : state->params) {
    if (state->quantized_params.at(name).type() != array.type()) array.donate();
  }
  return Model(std::move(state));
}

Jitted jit(const Model& model, Session session, JitOptions options) {
  const DynamicAxes symbolic = model.dynamic_axes();
  for (std::size_t position = 0; position < model.inputs().size(); ++position) {
    const auto found = symbolic.find(model.inputs()[position].name);
    if (found == symbolic.end()) continue;
    options.compile.dynamic_axes.emplace(fmt::format("x{}", position), found->second);
  }
  const auto call = [model](const std::vector<Value>& inputs) {
    if (inputs.size() != model.inputs().size() || inputs.empty()) {
      fail<BindingError>("jit: expected the model's {} inputs, and at least one, got {}",
                         model.inputs().size(), inputs.size());
    }
    NamedShapes shapes;
    for (const ModelPort& input : model.inputs()) {
      shapes.emplace(input.name, inputs[shapes.size()].shape());
    }
    Graph graph = inputs.front().graph();
    std::vector<Value> arguments = inputs;
    for (const auto& [name, array] : model.params()) arguments.push_back(graph.constant(array));
    return graph.call(model.graph(shapes), arguments);
  };
  return jit(call, std::move(session), options);
}

Model load_onnx(const std::string& path) {
  formats::Source source(path);
  return Model(std::make_shared<Model::State>(Model::State{onnx::read_file(source, path)}));
}

Model load_onnx(std::span<const std::byte> bytes) {
  formats::Source source(bytes);
  return Model(std::make_shared<Model::State>(Model::State{onnx::read_file(source, {})}));
}

}  // namespace adjoin
