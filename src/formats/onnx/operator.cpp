#include "formats/onnx/operator.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "formats/onnx/scope.hpp"

namespace adjoin::onnx {

Graph Call::graph() const { return scope_.graph(); }

Array Call::evaluate(const Value& value, DType dtype) const {
  return scope_.knowledge().evaluate(astype(value, dtype));
}

std::vector<Value> Call::run(const Body& body, const Graph& graph,
                             std::span<const Value> arguments) const {
  if (arguments.size() != body.inputs.size()) {
    fail<FormatError>("expected a subgraph with {} inputs, got {}", arguments.size(),
                      body.inputs.size());
  }
  return scope_.nested(graph).run(body, arguments);
}

std::vector<Value> Call::inputs_from(std::size_t first) const {
  const std::span<const Value> values = inputs_.subspan(std::min(first, inputs_.size()));
  if (std::ranges::any_of(values, std::logical_not()))
    throw FormatError("expected no input to be left out");
  return {values.begin(), values.end()};
}

Value Call::input_before(std::initializer_list<std::string_view> types) const {
  return scope_.trace_back(node_.inputs.front(), types);
}

const NarrowType* Call::narrow_type(std::size_t position) const {
  const bool is_named = position < node_.inputs.size() && !node_.inputs[position].empty();
  return is_named ? scope_.narrow_type(node_.inputs[position]) : nullptr;
}

std::vector<Value> Call::as(std::string_view type, const std::vector<Value>& inputs) const {
  const Operator& other = *find_operator(type, kNewestOpset);
  const Call call(node_, scope_, inputs);
  for (int64_t position = 0; position < other.signature.least_inputs; ++position) {
    if (!call.input(position)) throw FormatError("expected no input to be left out");
  }
  return other.build(call).values;
}

Value Call::input(std::size_t position) const {
  return position < inputs_.size() ? inputs_[position] : Value();
}

std::span<const Value> Call::inputs_alike(std::size_t first) const {
  const std::span<const Value> values = inputs_.subspan(first);
  for (const Value& value : values) {
    if (!value) throw FormatError("expected no input to be left out");
    if (value.dtype() == values.front().dtype()) continue;
    fail<DTypeError>("expected inputs of one dtype, got {} and {}",
                     to_string(values.front().type()), to_string(value.type()));
  }
  return values;
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  return found == node_.attributes.end() ? nullptr : scope_.resolve(*found);
}

template <class T>
const T& Call::get(std::string_view name, std::string_view kind) const {
  const Attribute* const attribute = find(name);
  const T* const value = attribute == nullptr ? nullptr : std::get_if<T>(&attribute->value);
  if (value == nullptr) fail<FormatError>("expected an attribute '{}' that holds {}", name, kind);
  return *value;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : get<int64_t>(name, "an integer");
}

bool Call::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

float Call::real(std::string_view name, std::optional<float> fallback) const {
  return fallback && !has(name) ? *fallback : get<float>(name, "a float");
}

std::string Call::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? get<std::string>(name, "a string") : std::string(fallback);
}

std::string Call::choice(std::string_view name,
                         std::initializer_list<std::string_view> options) const {
  std::string chosen = text(name, *options.begin());
  if (std::ranges::find(options, chosen) != options.end()) return chosen;
  std::string listed;
  for (const std::string_view option : options)
    listed += fmt::format("{}{}", listed.empty() ? "" : ", ", option);
  fail<FormatError>("expected '{}' to be one of {}; got '{}'", name, listed, chosen);
}

std::vector<std::string> Call::texts(std::string_view name) const {
  return get<std::vector<std::string>>(name, "strings");
}

std::vector<int64_t> Call::integers(std::string_view name, std::vector<int64_t> fallback) const {
  if (has(name)) return get<std::vector<int64_t>>(name, "integers");
  return fallback;
}

const Body& Call::body(std::string_view name) const {
  return *get<std::shared_ptr<const Body>>(name, "a graph");
}

Tensor Call::tensor(std::string_view name) const { return get<Tensor>(name, "a tensor"); }

std::vector<float> Call::reals(std::string_view name) const {
  return get<std::vector<float>>(name, "floats");
}

std::optional<std::vector<int64_t>> Call::optional_list(std::string_view name,
                                                        std::size_t position) const {
  if (has(name)) return get<std::vector<int64_t>>(name, "integers");
  const Value value = input(position);
  if (!value) return std::nullopt;
  if (!is_integer(value.dtype())) {
    fail<DTypeError>("expected integers for '{}', got {}", name, to_string(value.type()));
  }
  if (value.rank() > 1) {
    fail<ShapeError>("expected a vector for '{}', got {}", name, to_string(value.type()));
  }
  return known<int64_t>(value);
}

std::vector<int64_t> Call::list(std::string_view name, std::size_t position) const {
  std::optional<std::vector<int64_t>> integers = optional_list(name, position);
  if (!integers) fail<FormatError>("expected '{}' to be given", name);
  if (std::ssize(*integers) > 2 * kMostAxes)
    fail<ShapeError>("'{}' has {} entries, for at most {} axes", name, integers->size(), kMostAxes);
  return std::move(*integers);
}

const Operator* find_operator(std::string_view name, int64_t opset) {
  static const auto kRows = [] {
    std::unordered_multimap<std::string_view, const Operator*> rows;
    for (const auto family :
         {elementwise_operators, creation_operators, layout_operators, reduction_operators,
          network_operators, control_operators, convolution_operators, indexing_operators,
          attention_operators, recurrent_operators, resize_operators, quantization_operators,
          signal_operators, packing_operators, contributed_operators, transformer_operators}) {
      for (const Operator& row : family()) rows.emplace(row.name, &row);
    }
    return rows;
  }();
  const Operator* newest = nullptr;
  for (auto [entry, end] = kRows.equal_range(name); entry != end; ++entry) {
    const Operator* const row = entry->second;
    if (row->since <= opset && (newest == nullptr || row->since > newest->since)) newest = row;
  }
  return newest;
}

bool lists_word(std::string_view words, std::string_view word) {
  for (std::size_t begin = 0; begin < words.size();) {
    const std::size_t end = std::min(words.find(' ', begin), words.size());
    if (words.substr(begin, end - begin) == word) return true;
    begin = end + 1;
  }
  return false;
}

std::string describe(const FileNode& node) {
  if (node.name.empty()) return fmt::format("the {} node at byte {}", node.type, node.offset);
  return fmt::format("{} node '{}'", node.type, node.name);
}

}  // namespace adjoin::onnx
