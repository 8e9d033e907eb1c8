// Reports for programs. The only file that includes nlohmann-json, which is slow to compile.
#include <cmath>
#include <nlohmann/json.hpp>

#include "report.hpp"

namespace adjoin::cli {
namespace {

using Json = nlohmann::ordered_json;

/// JSON has no number that is not finite, so those are strings that `strtod` reads.
Json encode(const Scalar::Number& number) {
  if (const auto* real = std::get_if<double>(&number); real != nullptr && !std::isfinite(*real)) {
    if (std::isnan(*real)) return "NaN";
    return *real > 0 ? "Infinity" : "-Infinity";
  }
  return std::visit([](auto value) { return Json(value); }, number);
}

Json encode(const Dimension& dimension) {
  if (dimension.extent) return *dimension.extent;
  return dimension.name.empty() ? Json() : Json(dimension.name);
}

Json encode(const Port& port) {
  return {{"name", port.name}, {"dtype", to_string(port.type.dtype)}, {"shape", port.type.shape}};
}

Json encode(const DeviceInfo& info) {
  return {{"device", to_string(info.device)},
          {"name", info.name},
          {"abilities", info.abilities},
          {"memory_bytes", info.memory_bytes},
          {"is_software", info.is_software}};
}

Json encode(const StepProfile& step) {
  return {{"description", step.description},
          {"place", step.place},
          {"median_ms", step.median_seconds() * 1e3}};
}

Json encode(const ModelPort& port);
Json encode(const OutputReport& output);
Json encode(const MetadataReport& value);

template <class Item>
Json encode(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(encode(item));
  return list;
}

Json encode(const ModelPort& port) {
  return {{"name", port.name},
          {"dtype", to_string(port.dtype)},
          {"shape", port.dimensions ? encode(*port.dimensions) : Json()}};
}

Json encode(const ArrayReport& array) {
  return {{"dtype", to_string(array.type.dtype)},
          {"shape", array.type.shape},
          {"first_values", encode(array.first_values)}};
}

Json encode(const OutputReport& output) {
  Json json = {{"name", output.name}};
  json.update(encode(output.array));
  json["file"] = output.file ? Json(*output.file) : Json();
  if (const std::optional<Comparison>& comparison = output.comparison) {
    json["comparison"] = {{"largest_error", encode(comparison->largest_error)},
                          {"relative_error", encode(comparison->relative_error)},
                          {"cosine", encode(comparison->cosine)},
                          {"non_finite_mismatches", comparison->non_finite_mismatches}};
  }
  return json;
}

Json encode(const RunReport& run) {
  Json json = {{"device", to_string(run.device)}, {"precision", to_string(run.precision)}};
  if (run.reference) json["compared_with"] = to_string(*run.reference);
  json["outputs"] = encode(run.outputs);
  return json;
}

Json encode(const BenchReport& bench) {
  Json json = {{"device", to_string(bench.device)},
               {"precision", to_string(bench.precision)},
               {"threads", bench.threads},
               {"inputs", encode(bench.inputs)},
               {"steps", bench.statistics.steps},
               {"kernels", bench.statistics.kernels},
               {"workspace_bytes", bench.statistics.workspace_bytes},
               {"parameter_bytes", bench.statistics.parameter_bytes},
               {"load_ms", bench.load_time},
               {"compile_ms", bench.compile_time},
               {"set_params_ms", bench.set_params_time},
               {"first_run_ms", bench.first_run_time},
               {"runs", bench.runs},
               {"fastest_ms", bench.fastest_time},
               {"median_ms", bench.median_time},
               {"slowest_ms", bench.slowest_time}};
  if (bench.profile) json["profile"] = encode(bench.profile->steps);
  return json;
}

Json encode(const CompileReport& report) {
  const AheadOfTimeResult& result = report.result;
  return {{"target", result.target},
          {"cpu", result.cpu},
          {"inputs", encode(report.inputs)},
          {"outputs", encode(report.outputs)},
          {"object", result.object},
          {"header", result.header},
          {"weights", result.weights},
          {"runtime_header", result.runtime_header},
          {"runtime_source", result.runtime_source},
          {"object_bytes", result.object_bytes},
          {"weights_bytes", result.weights_bytes},
          {"workspace_bytes", result.workspace_bytes}};
}

Json encode(const ModelReport& report) {
  Json json = {{"name", report.name}};
  if (report.opset) json["opset"] = *report.opset;
  if (report.precision) json["precision"] = to_string(*report.precision);
  json["inputs"] = encode(report.inputs);
  json["outputs"] = encode(report.outputs);
  json["parameter_tensors"] = report.parameter_tensors;
  json["parameter_elements"] = report.parameter_elements;
  json["parameter_bytes"] = report.parameter_bytes;
  json["operators"] = report.operator_counts;
  if (report.graph) json["graph"] = *report.graph;
  if (report.explanation) json["explanation"] = *report.explanation;
  return json;
}

Json encode(const MetadataReport& value) {
  if (const auto* text = std::get_if<std::string>(&value.content)) return *text;
  const auto* numbers = std::get_if<ArrayReport>(&value.content);
  const Json items = numbers != nullptr
                         ? encode(numbers->first_values)
                         : encode(std::get<std::vector<MetadataReport>>(value.content));
  if (!value.length) return items.front();
  return {{"length", *value.length}, {"first_values", items}};
}

Json encode(const WeightsReport& weights) {
  Json metadata = Json::object();
  for (const auto& [key, value] : weights.metadata) metadata[key] = encode(value);
  return {{"elements", weights.elements},
          {"bytes", weights.bytes},
          {"metadata", metadata},
          {"tensors", encode(weights.tensors)}};
}

}  // namespace

std::string to_json(const Report& report) {
  const Json json = std::visit([](const auto& content) { return encode(content); }, report);
  // A path need not be valid UTF-8.
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace adjoin::cli
