#include "inputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <random>

#include "adjoin/error.hpp"
#include "adjoin/npy.hpp"

namespace adjoin::cli {
namespace {

using Extents = std::map<std::string, std::int64_t>;

/// Splits each NAME=VALUE after the longest of `names` that it starts with. If there is only one
/// name, a value without '=' needs none.
std::map<std::string, std::string> assign(std::string_view flag,
                                          const std::vector<std::string>& assignments,
                                          const std::vector<std::string>& names) {
  std::map<std::string, std::string> values;
  for (const std::string& text : assignments) {
    const bool is_bare = names.size() == 1 && text.find('=') == std::string::npos;
    const std::string assignment = is_bare ? fmt::format("{}={}", names.front(), text) : text;
    std::string chosen;
    for (const std::string& name : names) {
      if (name.size() > chosen.size() && assignment.starts_with(name + '=')) chosen = name;
    }
    if (chosen.empty()) {
      std::string known;
      for (const std::string& name : names) {
        known += fmt::format("{}'{}'", known.empty() ? "" : ", ", name);
      }
      throw BindingError(fmt::format("{} {}: expected a name and '='; the model has {}", flag, text,
                                     known.empty() ? "none" : known));
    }
    if (!values.emplace(chosen, assignment.substr(chosen.size() + 1)).second) {
      throw BindingError(fmt::format("{}: '{}' is given twice", flag, chosen));
    }
  }
  return values;
}

NamedArrays read_given_inputs(const Subject& model, const Options& options) {
  NamedArrays arrays;
  for (const auto& [name, file] : assign_files("--input", options.inputs, model.inputs())) {
    const Array& array = arrays.emplace(name, load_npy(file)).first->second;
    const ModelPort& input = *std::ranges::find(model.inputs(), name, &ModelPort::name);
    if (array.dtype() == input.dtype) continue;
    throw DTypeError(fmt::format("input '{}' must be {}, but '{}' holds {}", name, to_string(input),
                                 file, to_string(array.type())));
  }
  return arrays;
}

/// The extents that `--dimension` gives to symbolic dimensions, then those that files give.
Extents symbolic_extents(const Subject& model, const Options& options, const NamedArrays& given) {
  std::vector<std::string> symbols;
  Extents from_files;
  for (const ModelPort& input : model.inputs()) {
    const auto array = given.find(input.name);
    for (std::size_t axis = 0; input.dimensions && axis < input.dimensions->size(); ++axis) {
      const std::string& symbol = (*input.dimensions)[axis].name;
      if (symbol.empty()) continue;
      if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
      if (array != given.end() && axis < array->second.shape().size()) {
        from_files.emplace(symbol, array->second.shape()[axis]);
      }
    }
  }

  Extents extents;
  for (const auto& [symbol, text] : assign("--dimension", options.dimensions, symbols)) {
    std::int64_t& extent = extents[symbol];
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, extent);
    if (error != std::errc() || stop != end || extent < 0) {
      throw ArgumentError(
          fmt::format("--dimension {}: expected an extent, got '{}'", symbol, text));
    }
  }
  extents.merge(from_files);
  return extents;
}

template <Element T, class Convert>
Array random_array(const Shape& shape, std::minstd_rand& generator, Convert convert) {
  std::uniform_real_distribution<double> distribution(-1, 1);
  Array array = Array::empty(shape, dtype_of<T>());
  for (T& element : array.mutable_span<T>()) element = convert(distribution(generator));
  return array;
}

Array invent(const Shape& shape, DType dtype, std::minstd_rand& generator) {
  switch (dtype) {
    case DType::F16: return random_array<Float16>(shape, generator, Float16::from);
    case DType::BF16: return random_array<BFloat16>(shape, generator, BFloat16::from);
    case DType::F32: return random_array<float>(shape, generator, std::identity());
    case DType::F64: return random_array<double>(shape, generator, std::identity());
    default: return Array::full(shape, true, dtype);
  }
}

[[noreturn]] void fail_missing(const ModelPort& input) {
  throw BindingError(fmt::format("input '{0}' is missing; give {1} with --input {0}=FILE.npy",
                                 input.name, to_string(input)));
}

[[noreturn]] void fail_open(const ModelPort& input, const Dimension& dimension) {
  if (dimension.name.empty()) fail_missing(input);
  throw BindingError(fmt::format("input '{}' is {}; fix its shape with --dimension {}=EXTENT",
                                 input.name, to_string(input), dimension.name));
}

}  // namespace

std::map<std::string, std::string> assign_files(std::string_view flag,
                                                const std::vector<std::string>& assignments,
                                                const std::vector<ModelPort>& ports) {
  std::vector<std::string> names;
  for (const ModelPort& port : ports) names.push_back(port.name);
  return assign(flag, assignments, names);
}

NamedArrays read_inputs(const Subject& model, const Options& options) {
  NamedArrays arrays = read_given_inputs(model, options);
  for (const ModelPort& input : model.inputs()) {
    if (!arrays.contains(input.name)) fail_missing(input);
  }
  return arrays;
}

NamedArrays read_or_invent_inputs(const Subject& model, const Options& options) {
  NamedArrays arrays = read_given_inputs(model, options);
  const Extents extents = symbolic_extents(model, options, arrays);
  std::minstd_rand generator;
  for (const ModelPort& input : model.inputs()) {
    if (arrays.contains(input.name)) continue;
    if (!input.dimensions) fail_missing(input);
    Shape shape;
    for (const Dimension& dimension : *input.dimensions) {
      const auto found = extents.find(dimension.name);
      if (!dimension.extent && found == extents.end() && options.command == Command::Compile) {
        fail_open(input, dimension);
      }
      shape.push_back(dimension.extent.value_or(found == extents.end() ? 1 : found->second));
    }
    arrays.emplace(input.name, invent(shape, input.dtype, generator));
  }
  return arrays;
}

}  // namespace adjoin::cli
