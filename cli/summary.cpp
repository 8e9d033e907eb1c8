#include "summary.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <complex>
#include <cstdio>

#include "adjoin/weights.hpp"

namespace adjoin::cli {
namespace {

constexpr std::int64_t kMostValues = 8;

template <Element T>
ArrayReport summarize_as(const Array& array) {
  ArrayReport report{array.type()};
  for (const T element : array.span<T>().first(std::min(array.size(), kMostValues))) {
    if constexpr (ComplexElement<T>) {
      report.first_values.emplace_back(static_cast<double>(element.real()));
      report.first_values.emplace_back(static_cast<double>(element.imag()));
    } else if constexpr (std::is_arithmetic_v<T>) {
      report.first_values.push_back(Scalar(element).number());
    } else {
      report.first_values.emplace_back(static_cast<float>(element));
    }
  }
  return report;
}

MetadataReport summarize_value(const Array& numbers) {
  return {numbers.shape().empty() ? std::nullopt : std::optional(numbers.size()),
          summarize(numbers)};
}

MetadataReport summarize_value(const std::string& text) { return {std::nullopt, text}; }

MetadataReport summarize_value(const MetadataValue& value);

template <class Item>
MetadataReport summarize_value(const std::vector<Item>& list) {
  std::vector<MetadataReport> items;
  for (const Item& item : std::span(list).first(std::min(std::ssize(list), kMostValues))) {
    items.push_back(summarize_value(item));
  }
  return {std::ssize(list), std::move(items)};
}

MetadataReport summarize_value(const MetadataValue& value) {
  return std::visit([](const auto& content) { return summarize_value(content); }, value.content);
}

bool starts_with(const std::string& path, std::string_view magic) {
  std::FILE* const file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return false;
  std::string start(magic.size(), '\0');
  start.resize(std::fread(start.data(), 1, start.size(), file));
  std::fclose(file);
  return start == magic;
}

}  // namespace

ArrayReport summarize(const Array& array) {
  switch (array.dtype()) {
    case DType::Bool: return summarize_as<bool>(array);
    case DType::I8: return summarize_as<std::int8_t>(array);
    case DType::I16: return summarize_as<std::int16_t>(array);
    case DType::I32: return summarize_as<std::int32_t>(array);
    case DType::I64: return summarize_as<std::int64_t>(array);
    case DType::U8: return summarize_as<std::uint8_t>(array);
    case DType::U16: return summarize_as<std::uint16_t>(array);
    case DType::U32: return summarize_as<std::uint32_t>(array);
    case DType::U64: return summarize_as<std::uint64_t>(array);
    case DType::F16: return summarize_as<Float16>(array);
    case DType::BF16: return summarize_as<BFloat16>(array);
    case DType::F32: return summarize_as<float>(array);
    case DType::F64: return summarize_as<double>(array);
    case DType::C64: return summarize_as<std::complex<float>>(array);
    case DType::C128: return summarize_as<std::complex<double>>(array);
    default: return {array.type()};
  }
}

ModelReport summarize(const Subject& subject) {
  ModelReport report{.inputs = subject.inputs(), .outputs = subject.outputs()};
  if (const Model* const model = subject.model()) {
    report.name = model->name();
    report.opset = model->opset();
    report.operator_counts = model->operator_counts();
  } else {
    const SavedProgram& saved = *subject.saved();
    report.name = saved.graph.name();
    report.precision = saved.options.precision;
    for (const Node& node : saved.graph.nodes()) {
      if (node.op != "input" && node.op != "param") ++report.operator_counts[node.op];
    }
  }
  for (const auto& [name, array] : subject.params()) {
    ++report.parameter_tensors;
    report.parameter_elements += array.size();
    report.parameter_bytes += array.size_bytes();
  }
  return report;
}

bool holds_weights(const std::string& path) {
  for (const char* ending : {".gguf", ".safetensors", ".npz", ".json"}) {
    if (path.ends_with(ending)) return true;
  }
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return false;
  return S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && starts_with(path, "GGUF"));
}

WeightsReport summarize_weights(const std::string& path) {
  WeightsReport report;
  const Metadata metadata = load_metadata(path);
  for (const auto& [key, value] : metadata.values()) report.metadata[key] = summarize_value(value);
  for (const auto& [name, array] : load_weights(path)) {
    report.tensors.push_back({name, array.type()});
    report.elements += array.size();
    report.bytes += array.size_bytes();
  }
  return report;
}

}  // namespace adjoin::cli
