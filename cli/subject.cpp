#include "subject.hpp"

#include <fmt/core.h>

#include "adjoin/error.hpp"
#include "adjoin/quantize_graph.hpp"

namespace adjoin::cli {
namespace {

ModelPort port_of(std::string name, const TensorType& type) {
  std::vector<Dimension> dimensions;
  dimensions.reserve(type.shape.size());
  for (const std::int64_t extent : type.shape) dimensions.push_back({extent, ""});
  return {std::move(name), type.dtype, std::move(dimensions)};
}

}  // namespace

Subject::Subject(const std::string& path) {
  if (!is_saved_program(path)) {
    model_ = load_onnx(path);
    return;
  }
  const SavedProgram& saved = saved_.emplace(read_program(path));
  for (const Value& input : saved.graph.inputs()) {
    inputs_.push_back(port_of(std::string(input.name()), input.type()));
  }
  for (const Value& output : saved.graph.outputs()) {
    const std::size_t at = outputs_.size();
    const bool is_named = !saved.output_names.empty() && !saved.output_names[at].empty();
    outputs_.push_back(
        port_of(is_named ? saved.output_names[at] : std::to_string(at), output.type()));
  }
}

Precision Subject::precision(const Options& options) const {
  if (options.precision) return parse_precision(*options.precision);
  return saved_ ? saved_->options.precision.value_or(Precision::F32) : Precision::F32;
}

bool Subject::may_have_rounded_weights() const {
  return saved_ && !saved_->params.empty() &&
         saved_->options.precision.value_or(Precision::F32) != Precision::F32;
}

Subject Subject::quantized(const Options& options, const NamedArrays& inputs) const {
  if (!options.quantized_dtype) return *this;
  if (!model_) {
    throw ArgumentError(fmt::format(
        "--quantize needs an ONNX model, but '{}' is a saved program; quantise before saving",
        options.file));
  }
  const std::string& name = *options.quantized_dtype;
  const DType dtype = name == "int8"   ? DType::Q8_0
                      : name == "int4" ? DType::Q4_0
                                       : parse_dtype(name);
  Subject subject = *this;
  subject.model_ = model_->quantized({.weights = dtype}, inputs);
  return subject;
}

SavedProgram Subject::for_inputs(const NamedArrays& inputs, Precision precision,
                                 const InputReader& read) const {
  NamedShapes shapes;
  for (const auto& [name, array] : inputs) shapes[name] = array.shape();
  const auto elements = [&](const std::string& name) {
    if (!inputs.contains(name)) return params().at(name);
    return read ? read(name) : inputs.at(name);
  };
  for (const ModelPort& input : inputs_) {
    const Array& given = inputs.at(input.name);
    if (to_string(given.type()) == to_string(input)) continue;
    throw ShapeError(fmt::format("input '{}' was saved as {}, and cannot be {}", input.name,
                                 to_string(input), to_string(given.type())));
  }
  SavedProgram program = model_ ? program_for(*model_, shapes, elements) : saved_.value();
  program.options.precision = precision;
  return program;
}

}  // namespace adjoin::cli
