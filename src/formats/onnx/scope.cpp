#include "formats/onnx/scope.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/narrow.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

/// Throws `error` again with the node's name, if it is one of `Types`.
template <class... Types>
void rethrow_naming(const FileNode& node, const Error& error) {
  const bool is_lacking = dynamic_cast<const UnsupportedError*>(&error) != nullptr;
  const std::string message =
      fmt::format("{}{}: {}", describe(node), is_lacking ? " is not supported" : "", error.what());
  ((dynamic_cast<const Types*>(&error) != nullptr ? throw Types(message) : void()), ...);
}

/// Whether `node` only moves the elements of its first input. Throws if it could not tell
/// elements of `type` from those of the dtype that holds them.
bool passes_on(const FileNode& node, const NarrowType& type) {
  constexpr std::string_view kMoving =
      "Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile Transpose "
      "Unsqueeze";
  constexpr std::string_view kAware =
      "Cast CastLike DequantizeLinear QuantizeLinear Shape Size com.microsoft.DequantizeLinear "
      "com.microsoft.QuantizeLinear";
  if (node.function == nullptr && lists_word(kMoving, node.type)) return true;
  if (node.function == nullptr && lists_word(kAware, node.type)) return false;
  fail<UnsupportedError>("an input of element type {}", type.name);
}

}  // namespace

Scope Scope::nested(Graph graph) const {
  Scope inner(import_, std::move(graph));
  inner.outer_ = this;
  inner.attributes_ = attributes_;
  return inner;
}

std::vector<Value> Scope::run(const Body& body, std::span<const Value> arguments) {
  for (std::size_t position = 0; position < body.inputs.size(); ++position) {
    values_[body.inputs[position]] = {position < arguments.size() ? arguments[position] : Value()};
  }
  for (const auto& [name, tensor] : body.constants)
    values_[name] = {graph_.constant(tensor.array), tensor.narrow};
  if ((import_.node_count += std::ssize(body.nodes)) > kMostNodes) {
    fail<UnsupportedError>("the model unrolls to over {} nodes", kMostNodes);
  }
  for (const FileNode& node : body.nodes) {
    try {
      add(node);
    } catch (const Error& error) {
      rethrow_naming<NotKnown, ShapeError, DTypeError, IndexError, ArgumentError, FormatError,
                     UnsupportedError>(node, error);
      throw;
    }
  }
  std::vector<Value> outputs;
  for (const std::string& name : body.outputs) {
    const Entry& output = find(name);
    if (!output.value) fail<FormatError>("the output '{}' is an input that is left out", name);
    if (output.narrow != nullptr)
      fail<UnsupportedError>("the output '{}' has element type {}", name, output.narrow->name);
    outputs.push_back(output.value);
  }
  return outputs;
}

const Attribute* Scope::resolve(const Attribute& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  const auto found = attributes_.find(attribute.reference);
  return found == attributes_.end() ? nullptr : found->second;
}

Value Scope::trace_back(std::string_view name, std::span<const std::string_view> types) const {
  const Entry* entry = &find(name);
  for (const std::string_view type : types) {
    if (entry->producer != type) return {};
    entry = entry->source;
  }
  return entry->value;
}

const Scope::Entry& Scope::find(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? outer_->find(name) : found->second;
}

void Scope::add(const FileNode& node) {
  std::vector<Value> inputs;
  Entry output;
  for (const std::string& name : node.inputs) {
    inputs.emplace_back();
    if (name.empty()) continue;
    const Entry& input = find(name);
    inputs.back() = input.value;
    const bool is_moved = input.narrow != nullptr && passes_on(node, *input.narrow);
    if (inputs.size() == 1 && node.function == nullptr)
      output = {{}, is_moved ? input.narrow : nullptr, node.type, &input};
  }
  graph_.set_source(node.name.empty() ? node.outputs.front() : node.name);

  std::vector<Value> results;
  bool is_known = false;
  if (node.function != nullptr) {
    results = call_function(node, inputs);
  } else {
    // A function may pass on an input that its caller left out.
    for (int64_t position = 0; position < node.definition->signature.least_inputs; ++position) {
      if (!inputs[position]) fail<FormatError>("expected input {} to be given", position);
    }
    is_known = std::ranges::all_of(inputs, [](const Value& x) { return !x || is_constant(x); }) &&
               std::ranges::none_of(node.attributes, &Attribute::body);
    Results built = node.definition->build(Call(node, *this, inputs));
    results = std::move(built.values);
    if (built.narrow != nullptr) output.narrow = built.narrow;
  }
  for (std::size_t position = 0; position < node.outputs.size(); ++position) {
    if (node.outputs[position].empty()) continue;
    if (position >= results.size())
      fail<FormatError>("expected {} outputs, got {}", results.size(), node.outputs.size());
    const Value result = results[position].with_weakness(false);
    require_rank(result, 0, kMostAxes);
    output.value = is_known ? fold(result) : result;
    values_[node.outputs[position]] = output;
  }
}

std::vector<Value> Scope::call_function(const FileNode& node, std::span<const Value> inputs) const {
  Scope callee(import_, graph_);
  for (const Attribute& attribute : node.function->defaults)
    callee.attributes_[attribute.name] = &attribute;
  for (const Attribute& attribute : node.attributes) {
    if (const Attribute* const given = resolve(attribute))
      callee.attributes_[attribute.name] = given;
  }
  return callee.run(node.function->body, inputs);
}

}  // namespace adjoin::onnx
