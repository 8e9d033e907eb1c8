// What the command line asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace adjoin::cli {

enum class Command : std::uint8_t { Run, Bench, Inspect, Compile, Devices };

struct Options {
  Command command = Command::Devices;
  std::string file;
  std::string device = "cpu";
  std::optional<std::string> precision;
  std::optional<std::string> compared_precision;
  std::optional<std::string> quantized_dtype;
  int threads = 0;
  /// As typed, NAME=VALUE. Only the model can tell where a name that holds '=' ends.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> dimensions;
  int runs = 50;
  int warmup_runs = 3;
  bool profiles = false;
  std::optional<std::string> trace_file;
  bool shows_graph = false;
  bool explains = false;
  std::string folder;
  std::string name = "model";
  std::string target;
  std::string cpu;
  bool wants_json = false;
};

enum class ExitStatus : std::uint8_t { Success = 0, Failure = 1, BadUsage = 2 };

/// Gives a status if it has printed help, the version or a mistake, and nothing is left to do.
std::variant<Options, ExitStatus> parse_options(int count, const char* const* arguments);

}  // namespace adjoin::cli
