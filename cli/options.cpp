// The only file that includes CLI11, which is slow to compile.
#include "options.hpp"

#include <CLI/CLI.hpp>

#include "adjoin/version.hpp"

namespace adjoin::cli {
namespace {

constexpr int kMostRuns = 10'000'000;

void add_assignments(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                     const std::string& form, const std::string& help) {
  // One value to a flag, so that the model's path may come after it.
  command.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

void add_number_formats(CLI::App& command, Options& options) {
  command.add_option("--precision", options.precision,
                     "How f32 values are stored: f32, f16 or bf16; by default f32, or as saved");
  command
      .add_option("--quantize", options.quantized_dtype,
                  "Pack the weights: int8, int4 or a quantised dtype such as q4_k")
      ->type_name("DTYPE");
}

void add_model_options(CLI::App& command, Options& options) {
  command
      .add_option("--device", options.device,
                  "auto, or cpu, cuda, vulkan or webgpu with an optional :index")
      ->capture_default_str();
  add_number_formats(command, options);
  command.add_option("--threads", options.threads, "CPU threads; 0 uses all that are allowed")
      ->capture_default_str();
  add_assignments(command, "--input", options.inputs, "NAME=FILE.npy",
                  "Read an input from a file; repeat for each input");
}

void add_dimensions(CLI::App& command, Options& options) {
  add_assignments(command, "--dimension", options.dimensions, "NAME=EXTENT",
                  "Size a symbolic dimension of the inputs that have no file");
}

}  // namespace

std::variant<Options, ExitStatus> parse_options(int count, const char* const* arguments) {
  Options options;
  CLI::App app("Compiles and runs ONNX models and saved programs.", "adjoin");
  app.set_version_flag("--version", "adjoin " + std::string(version()));
  app.require_subcommand(0, 1);
  const auto add_command = [&](Command command, const char* name, const char* help) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help);
    added.callback([&options, command] { options.command = command; });
    added.add_flag("--json", options.wants_json, "Print JSON");
    return added;
  };

  CLI::App& run = add_command(Command::Run, "run", "Run a model on .npy files");
  run.add_option("MODEL", options.file, "An ONNX file or a saved program")->required();
  add_model_options(run, options);
  add_assignments(run, "--output", options.outputs, "NAME=FILE.npy",
                  "Write an output to a file; repeat for each output");
  run.add_option("--compare", options.compared_precision,
                 "Run at this precision too, and report each output's error against it")
      ->type_name("PRECISION");

  CLI::App& bench = add_command(Command::Bench, "bench", "Time a model");
  bench.add_option("MODEL", options.file, "An ONNX file or a saved program")->required();
  add_model_options(bench, options);
  add_dimensions(bench, options);
  bench.add_option("--runs", options.runs, "Timed runs")
      ->check(CLI::Range(1, kMostRuns))
      ->capture_default_str();
  bench.add_option("--warmup", options.warmup_runs, "Untimed runs after the first")
      ->check(CLI::Range(0, kMostRuns))
      ->capture_default_str();
  bench.add_flag("--profile", options.profiles, "Also time each step");
  bench.add_option("--trace", options.trace_file, "Write the steps' times as a Chrome trace")
      ->type_name("FILE.json");

  CLI::App& inspect =
      add_command(Command::Inspect, "inspect", "Describe a model, weights or an array");
  inspect
      .add_option("FILE", options.file,
                  "A saved program, or an ONNX, GGUF, safetensors, .npz or .npy file")
      ->required();
  inspect.add_flag("--graph", options.shows_graph, "Also print the imported graph");
  inspect.add_flag("--explain", options.explains, "Also compile the model and print its steps");
  add_model_options(inspect, options);
  add_dimensions(inspect, options);

  CLI::App& compile =
      add_command(Command::Compile, "compile", "Write an object file and a header for a C program");
  compile.add_option("MODEL", options.file, "An ONNX file or a saved program")->required();
  compile.add_option("-o,--folder", options.folder, "Where to write the files")->required();
  compile.add_option("--name", options.name, "Starts the names of files and of C identifiers")
      ->capture_default_str();
  compile.add_option("--target", options.target, "x86_64-linux-gnu or aarch64-linux-gnu")
      ->type_name("TRIPLE");
  compile.add_option("--cpu", options.cpu, "avx2, avx512 or avx512-vnni; neon or neon-dotprod")
      ->type_name("LEVEL");
  add_number_formats(compile, options);
  add_assignments(compile, "--input", options.inputs, "NAME=FILE.npy",
                  "Take an input's shape from a file; repeat for each input");
  add_dimensions(compile, options);

  add_command(Command::Devices, "devices", "List the devices that are present");

  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitStatus::Success : ExitStatus::BadUsage;
  }
  if (!app.get_subcommands().empty()) return options;
  std::cerr << app.help();
  return ExitStatus::BadUsage;
}

}  // namespace adjoin::cli
