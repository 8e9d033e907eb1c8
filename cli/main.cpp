// The `adjoin` command.
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <set>
#include <utility>

#include "adjoin/error.hpp"
#include "adjoin/npy.hpp"
#include "comparison.hpp"
#include "inputs.hpp"
#include "options.hpp"
#include "report.hpp"
#include "subject.hpp"
#include "summary.hpp"

namespace adjoin::cli {
namespace {

class Stopwatch {
 public:
  /// Milliseconds since the last call, or since it was made.
  double lap() {
    const Clock::time_point previous = std::exchange(start_, Clock::now());
    return std::chrono::duration<double, std::milli>(start_ - previous).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

Session open_session(const Options& options) {
  return Session(Device::parse(options.device), {.threads = options.threads});
}

void require_distinct(const std::map<std::string, std::string>& files) {
  std::set<std::string_view> seen;
  for (const auto& [name, file] : files) {
    if (seen.insert(file).second) continue;
    throw ArgumentError(fmt::format("--output: '{}' is given for two outputs", file));
  }
}

/// Without those that determine a shape, which `graph` has as constants.
NamedArrays taken_by(const Graph& graph, const NamedArrays& inputs) {
  NamedArrays taken;
  for (const Value& input : graph.inputs()) taken.insert(*inputs.find(input.name()));
  return taken;
}

RunReport run(const Options& options) {
  const Session session = open_session(options);
  const Subject model(options.file);
  RunReport report{session.device(), model.precision(options), options.quantized_dtype};
  if (options.compared_precision) report.reference = parse_precision(*options.compared_precision);
  if (report.reference && model.may_have_rounded_weights()) {
    std::fputs(
        "adjoin: warning: the file was saved at half precision, so its weights may be rounded "
        "already, and --compare cannot see that part of the error\n",
        stderr);
  }
  const auto files = assign_files("--output", options.outputs, model.outputs());
  require_distinct(files);
  const NamedArrays inputs = read_inputs(model, options);

  const auto run_at = [&](const Subject& version, Precision precision) {
    SavedProgram source = version.for_inputs(inputs, precision);
    source.options.donate.clear();  // The inputs may be needed again.
    const Program program = load_program(source, session);
    if (precision == report.precision) report.device = program.device();
    return program.run(taken_by(source.graph, inputs));
  };
  const std::vector<Array> results = run_at(model.quantized(options, inputs), report.precision);
  const auto references =
      report.reference ? run_at(model, *report.reference) : std::vector<Array>();

  for (std::size_t position = 0; position < results.size(); ++position) {
    const Array result = device_put(results[position], Device::cpu());
    OutputReport output{model.outputs()[position].name, summarize(result)};
    if (report.reference) output.comparison = compare(result, references[position]);
    if (const auto file = files.find(output.name); file != files.end()) {
      save_npy(file->second, result);
      output.file = file->second;
    }
    report.outputs.push_back(std::move(output));
  }
  return report;
}

void write_text(const std::string& path, const std::string& text) {
  std::FILE* const file = std::fopen(path.c_str(), "w");
  const bool is_written = file != nullptr && std::fputs(text.c_str(), file) != EOF;
  if (file != nullptr && std::fclose(file) == 0 && is_written) return;
  throw FileError(fmt::format("cannot write '{}': {}", path, std::strerror(errno)));
}

BenchReport bench(const Options& options) {
  const Session session = open_session(options);
  Stopwatch stopwatch;
  Subject model(options.file);
  const double load_time = stopwatch.lap();
  BenchReport report{session.device(), model.precision(options), session.threads()};
  report.load_time = load_time;

  NamedArrays inputs = read_or_invent_inputs(model, options);
  model = model.quantized(options, inputs);
  stopwatch.lap();
  SavedProgram source = model.for_inputs(inputs, report.precision);
  source.options.donate.clear();  // Every run reads the same inputs.
  Program program = session.compile(source.graph, source.options);
  report.compile_time = stopwatch.lap();
  report.device = program.device();
  inputs = taken_by(source.graph, inputs);
  for (auto& [name, array] : inputs) array = device_put(array, program.device());
  stopwatch.lap();
  program.set_params(source.params);
  report.set_params_time = stopwatch.lap();
  const std::vector<Array> outputs = program.run(inputs);
  report.first_run_time = stopwatch.lap();

  for (int count = 0; count < options.warmup_runs; ++count) program.run_into(inputs, outputs);
  std::vector<double> times(options.runs);
  stopwatch.lap();
  for (double& time : times) {
    program.run_into(inputs, outputs);
    time = stopwatch.lap();
  }
  std::ranges::sort(times);

  report.inputs = program.inputs();
  report.statistics = program.statistics();
  report.runs = options.runs;
  report.fastest_time = times.front();
  report.median_time = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  report.slowest_time = times.back();

  if (options.profiles || options.trace_file) {
    constexpr int kMostProfiledRuns = 100;
    Profile profile = program.profile(inputs, std::min(options.runs, kMostProfiledRuns));
    if (options.trace_file) write_text(*options.trace_file, to_chrome_trace(profile));
    if (options.profiles) report.profile = std::move(profile);
  }
  return report;
}

Report inspect(const Options& options) {
  if (const bool is_array = options.file.ends_with(".npy");
      is_array || holds_weights(options.file)) {
    if (options.quantized_dtype || options.shows_graph || options.explains) {
      throw ArgumentError(fmt::format(
          "--quantize, --graph and --explain need an ONNX model, but '{}' holds only arrays",
          options.file));
    }
    return is_array ? Report(summarize(load_npy(options.file))) : summarize_weights(options.file);
  }

  Subject model(options.file);
  if (options.quantized_dtype)
    model = model.quantized(options, read_or_invent_inputs(model, options));
  ModelReport report = summarize(model);
  if (options.shows_graph || options.explains) {
    const SavedProgram source =
        model.for_inputs(read_or_invent_inputs(model, options), model.precision(options));
    if (options.shows_graph) report.graph = to_string(source.graph);
    if (options.explains) {
      report.explanation = open_session(options).compile(source.graph, source.options).explain();
    }
  }
  return report;
}

CompileReport compile(const Options& options) {
  const Subject original(options.file);
  const NamedArrays inputs = read_or_invent_inputs(original, options);
  const Subject model = original.quantized(options, inputs);
  const auto files = assign_files("--input", options.inputs, model.inputs());
  const auto read = [&](const std::string& name) {
    if (files.contains(name)) return inputs.at(name);
    throw BindingError(fmt::format(
        "the elements of input '{0}' determine a shape; fix them with --input {0}=FILE.npy", name));
  };
  const SavedProgram source = model.for_inputs(inputs, model.precision(options), read);
  const Graph& graph = source.graph;

  AheadOfTimeOptions wanted{options.name, options.target, options.cpu, source.output_names,
                            source.options};
  CompileReport report{.result =
                           compile_ahead_of_time(graph, source.params, options.folder, wanted)};
  for (const Value& input : graph.inputs()) {
    report.inputs.push_back({std::string(input.name()), input.type()});
  }
  for (const Value& output : graph.outputs()) {
    report.outputs.push_back({model.outputs()[report.outputs.size()].name, output.type()});
  }
  return report;
}

Report perform(const Options& options) {
  switch (options.command) {
    case Command::Run: return run(options);
    case Command::Bench: return bench(options);
    case Command::Inspect: return inspect(options);
    case Command::Compile: return compile(options);
    case Command::Devices: break;
  }
  return devices();
}

ExitStatus execute(int count, const char* const* arguments) {
  try {
    const std::variant<Options, ExitStatus> parsed = parse_options(count, arguments);
    if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
    const auto& options = std::get<Options>(parsed);
    const Report report = perform(options);
    const std::string text = options.wants_json ? to_json(report) : to_text(report);
    if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
      throw FileError("cannot write to standard output");
    }
    return ExitStatus::Success;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "adjoin: error: %s\n", printable(error.what()).c_str());
    return ExitStatus::Failure;
  }
}

}  // namespace
}  // namespace adjoin::cli

int main(int count, char** arguments) {
  return static_cast<int>(adjoin::cli::execute(count, arguments));
}
