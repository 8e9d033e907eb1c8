// Reports for people.
#include <fmt/core.h>

#include "report.hpp"

namespace adjoin::cli {
namespace {

std::string row(std::string_view label, std::string_view text) {
  return fmt::format("{:<12}{}\n", label, text);
}

std::string milliseconds(double time) { return fmt::format("{:.3f} ms", time); }

std::string mebibytes(std::int64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

std::string kibibytes(std::int64_t bytes) {
  return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / (1 << 10));
}

std::string format_number(const Scalar::Number& number, DType dtype) {
  // A narrower float printed as a double would show digits that it does not have.
  if (is_inexact(dtype) && dtype != DType::F64 && dtype != DType::C128) {
    return fmt::format("{}", static_cast<float>(std::get<double>(number)));
  }
  return std::visit([](auto value) { return fmt::format("{}", value); }, number);
}

std::string render(const ArrayReport& array) {
  std::string text = to_string(array.type);
  std::int64_t count = 0;
  for (auto next = array.first_values.begin(); next != array.first_values.end(); ++count) {
    text += ' ' + format_number(*next++, array.type.dtype);
    if (!is_complex(array.type.dtype)) continue;
    const std::string imaginary = format_number(*next++, array.type.dtype);
    text += (imaginary.starts_with('-') ? "" : "+") + imaginary + 'j';
  }
  if (count < element_count(array.type.shape)) text += " ...";
  return text + '\n';
}

std::string render(const RunReport& run) {
  std::string text;
  for (const OutputReport& output : run.outputs) {
    text += output.name + ": ";
    text += output.file ? fmt::format("{} -> {}\n", to_string(output.array.type), *output.file)
                        : render(output.array);
    if (!output.comparison || !run.reference) continue;
    const auto& [largest, relative, cosine, mismatches] = *output.comparison;
    const std::string weights =
        run.quantized_dtype ? fmt::format(" with {} weights", *run.quantized_dtype) : "";
    text += fmt::format(
        "  {}{} against {}: largest error {:.3g}, relative error {:.3g}, cosine {:.8f}",
        to_string(run.precision), weights, to_string(*run.reference), largest, relative, cosine);
    text += mismatches == 0 ? "\n" : fmt::format(", {} differing in infinity or NaN\n", mismatches);
  }
  return text;
}

std::string render(const BenchReport& bench) {
  std::string device = fmt::format("{}, {}", to_string(bench.device), to_string(bench.precision));
  if (bench.device.kind == DeviceKind::Cpu) {
    device += fmt::format(", {} thread{}", bench.threads, bench.threads == 1 ? "" : "s");
  }
  std::string text = row("device", device);
  for (const Port& input : bench.inputs) {
    text += row("input", input.name + ": " + to_string(input.type));
  }
  const ProgramStatistics& statistics = bench.statistics;
  text += row("program", fmt::format("{} steps, {} kernels, {} of workspace", statistics.steps,
                                     statistics.kernels, mebibytes(statistics.workspace_bytes)));
  text += row("load", milliseconds(bench.load_time));
  text += row("compile", milliseconds(bench.compile_time));
  text += row("set params", milliseconds(bench.set_params_time));
  text += row("first run", milliseconds(bench.first_run_time));
  text +=
      row("run", fmt::format("{} (median of {}; {:.3f} to {:.3f})", milliseconds(bench.median_time),
                             bench.runs, bench.fastest_time, bench.slowest_time));
  return bench.profile ? text + '\n' + to_string(*bench.profile) : text;
}

std::string render(const CompileReport& report) {
  const AheadOfTimeResult& result = report.result;
  std::string text = row("target", result.target + ", " + result.cpu);
  for (const auto& [name, type] : report.inputs)
    text += row("input", name + ": " + to_string(type));
  for (const auto& [name, type] : report.outputs) {
    text += row("output", (name.empty() ? "" : name + ": ") + to_string(type));
  }
  return text + row("workspace", kibibytes(result.workspace_bytes)) +
         row("object", result.object + ", " + kibibytes(result.object_bytes)) +
         row("weights", result.weights + ", " + mebibytes(result.weights_bytes)) +
         row("header", result.header) +
         row("runtime", result.runtime_source + ", " + result.runtime_header);
}

std::string render(const ModelReport& report) {
  std::string text = row(report.opset ? "model" : "program", report.name);
  if (report.opset) text += row("opset", std::to_string(*report.opset));
  if (report.precision) text += row("precision", to_string(*report.precision));
  for (const ModelPort& input : report.inputs) {
    text += row("input", input.name + ": " + to_string(input));
  }
  for (const ModelPort& output : report.outputs) {
    text += row("output", output.name + ": " + to_string(output));
  }
  text +=
      row("parameters", fmt::format("{} tensors, {} elements, {}", report.parameter_tensors,
                                    report.parameter_elements, mebibytes(report.parameter_bytes)));
  std::string_view label = "operators";
  for (const auto& [name, count] : report.operator_counts) {
    text += row(label, fmt::format("{:<20}{:>6}", name, count));
    label = "";
  }
  if (report.graph) text += '\n' + *report.graph;
  if (report.explanation) text += '\n' + *report.explanation;
  return text.ends_with('\n') ? text : text + '\n';
}

std::string render(const MetadataReport& value) {
  if (const auto* text = std::get_if<std::string>(&value.content)) {
    constexpr std::size_t kMostBytes = 80;
    return fmt::format("{:?}{}", text->substr(0, kMostBytes),
                       text->size() > kMostBytes ? "..." : "");
  }
  std::vector<std::string> items;
  if (const auto* numbers = std::get_if<ArrayReport>(&value.content)) {
    for (const Scalar::Number& number : numbers->first_values) {
      items.push_back(format_number(number, numbers->type.dtype));
    }
  } else {
    for (const MetadataReport& item : std::get<std::vector<MetadataReport>>(value.content)) {
      items.push_back(render(item));
    }
  }
  if (!value.length) return items.front();
  if (*value.length > std::ssize(items))
    items.push_back(fmt::format("... {} in all", *value.length));
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return '[' + text + ']';
}

std::string render(const WeightsReport& weights) {
  std::string text =
      row("weights", fmt::format("{} tensors, {} elements, {}", weights.tensors.size(),
                                 weights.elements, mebibytes(weights.bytes)));
  for (const auto& [key, value] : weights.metadata)
    text += row("metadata", key + ": " + render(value));
  for (const Port& tensor : weights.tensors) {
    text += row("tensor", tensor.name + ": " + to_string(tensor.type));
  }
  return text;
}

std::string render(const std::vector<DeviceInfo>& devices) {
  std::string text;
  for (const DeviceInfo& info : devices) {
    const double gibibytes = static_cast<double>(info.memory_bytes) / (1 << 30);
    const std::string memory = gibibytes > 0 ? fmt::format("{:.1f} GiB; ", gibibytes) : "";
    text += row(to_string(info.device), fmt::format("{}; {}{}", info.name, memory, info.abilities));
  }
  return text;
}

}  // namespace

std::string to_text(const Report& report) {
  return printable(std::visit([](const auto& content) { return render(content); }, report));
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if ((code < 0x20 && character != '\n') || code == 0x7f) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += character;
    }
  }
  return shown;
}

}  // namespace adjoin::cli
