// From a decoded file and its input shapes to a graph.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "adjoin/onnx.hpp"
#include "base/fail.hpp"
#include "compiler/passes/raise.hpp"
#include "formats/onnx/file.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/operator.hpp"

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

/// Throws `error` again with the node's name, if it is one of `Types`.
template <class... Types>
void rethrow_naming(const FileNode& node, const Error& error) {
  const bool is_lacking = dynamic_cast<const UnsupportedError*>(&error) != nullptr;
  const std::string message =
      fmt::format("{}{}: {}", describe(node), is_lacking ? " is not supported" : "", error.what());
  ((dynamic_cast<const Types*>(&error) != nullptr ? throw Types(message) : void()), ...);
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const File& file) : file_(file), graph_(file.name) {}

  Graph build(const NamedShapes& shapes) && {
    ShapeBinder binder(file_, shapes);
    for (const ModelPort& input : file_.inputs) {
      values_[input.name] = graph_.input(input.name, binder.shape_of(input), input.dtype);
    }
    for (const auto& [name, array] : file_.params) {
      values_[name] = graph_.param(name, array.shape(), array.dtype());
    }
    for (const auto& [name, array] : file_.constants) values_[name] = graph_.constant(array);

    for (const FileNode& node : file_.nodes) {
      try {
        add(node);
      } catch (const Error& error) {
        rethrow_naming<ShapeError, DTypeError, IndexError, ArgumentError, FormatError,
                       UnsupportedError>(node, error);
        throw;
      }
    }
    graph_.set_source({});
    graph_.set_outputs(outputs());
    return graph_;
  }

 private:
  void add(const FileNode& node) {
    std::vector<Value> inputs;
    bool is_known = true;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? Value() : values_.at(name));
      is_known = is_known && (name.empty() || is_constant(inputs.back()));
    }
    graph_.set_source(node.name.empty() ? node.outputs.front() : node.name);
    const Results results = node.definition->build(Call(node, graph_, inputs));
    for (std::size_t position = 0; position < node.outputs.size(); ++position) {
      const Value& result = results.values.at(position);
      values_[node.outputs[position]] = is_known ? fold(result) : result;
    }
  }

  std::vector<Value> outputs() const {
    std::vector<Value> outputs;
    for (const ModelPort& port : file_.outputs) {
      outputs.push_back(values_.at(port.name));
      if (outputs.back().dtype() == port.dtype) continue;
      fail<DTypeError>("the model declares its output '{}' as {}, but computes {}", port.name,
                       to_string(port), to_string(outputs.back().type()));
    }
    return outputs;
  }

  const File& file_;
  Graph graph_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace
}  // namespace onnx

struct Model::State : onnx::File {};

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

const NamedArrays& Model::params() const { return state_->params; }

int64_t Model::opset() const { return state_->opset; }

std::map<std::string, int64_t> Model::operator_counts() const {
  std::map<std::string, int64_t> counts;
  for (const onnx::FileNode& node : state_->nodes) ++counts[node.type];
  return counts;
}

Graph Model::graph(const NamedShapes& shapes) const {
  return compiler::raise_composites(onnx::GraphBuilder(*state_).build(shapes));
}

Model load_onnx(const std::string& path) {
  formats::Source source(path);
  return Model(std::make_shared<Model::State>(Model::State{onnx::read_file(source)}));
}

Model load_onnx(std::span<const std::byte> bytes) {
  formats::Source source(bytes);
  return Model(std::make_shared<Model::State>(Model::State{onnx::read_file(source)}));
}

}  // namespace adjoin
