// What each command finds, apart from how it is printed.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "adjoin/ahead_of_time.hpp"
#include "adjoin/onnx.hpp"
#include "adjoin/session.hpp"

namespace adjoin::cli {

struct ArrayReport {
  TensorType type;
  /// The first few elements, in row-major order. A complex one takes two numbers.
  std::vector<Scalar::Number> first_values;
};

/// The errors are over the elements that are finite in both arrays.
struct Comparison {
  double largest_error = 0;
  /// The Euclidean norm of the error, over that of the reference.
  double relative_error = 0;
  double cosine = 1;
  /// The other elements, where they differ.
  std::int64_t non_finite_mismatches = 0;
};

struct OutputReport {
  std::string name;
  ArrayReport array;
  /// Where it was written.
  std::optional<std::string> file;
  std::optional<Comparison> comparison;
};

struct RunReport {
  Device device;
  Precision precision = Precision::F32;
  /// What the weights were quantised to, as the user named it.
  std::optional<std::string> quantized_dtype;
  /// The precision that the outputs are compared with.
  std::optional<Precision> reference;
  std::vector<OutputReport> outputs;
};

/// Times are in milliseconds.
struct BenchReport {
  Device device;
  Precision precision = Precision::F32;
  int threads = 0;
  std::vector<Port> inputs;
  ProgramStatistics statistics;
  double load_time = 0;
  double compile_time = 0;
  double set_params_time = 0;
  double first_run_time = 0;
  int runs = 0;
  double fastest_time = 0;
  double median_time = 0;
  double slowest_time = 0;
  std::optional<Profile> profile;
};

struct CompileReport {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  AheadOfTimeResult result;
};

struct ModelReport {
  std::string name;
  /// An ONNX model has the first, and a saved program may have the second.
  std::optional<std::int64_t> opset;
  std::optional<Precision> precision;
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  /// Those of a saved program leave out what its bodies hold.
  std::map<std::string, std::int64_t> operator_counts;
  std::int64_t parameter_tensors = 0;
  std::int64_t parameter_elements = 0;
  std::int64_t parameter_bytes = 0;
  std::optional<std::string> graph;
  std::optional<std::string> explanation;
};

/// A value of a file's metadata. A list has a `length`, and only its first few items.
struct MetadataReport {
  std::optional<std::int64_t> length;
  std::variant<ArrayReport, std::string, std::vector<MetadataReport>> content;
};

struct WeightsReport {
  std::map<std::string, MetadataReport> metadata;
  std::vector<Port> tensors;
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
};

using Report = std::variant<RunReport, BenchReport, CompileReport, ModelReport, WeightsReport,
                            ArrayReport, std::vector<DeviceInfo>>;

std::string to_text(const Report& report);
std::string to_json(const Report& report);

/// `text` with its control characters spelt out, so that a file's names cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace adjoin::cli
