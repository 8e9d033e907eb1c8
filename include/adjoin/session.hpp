// Compiling graphs for a device, and running them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/compile_options.hpp"
#include "adjoin/device.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/profile.hpp"

namespace adjoin {

/// The devices that are present, the CPU first.
ADJOIN_API std::vector<DeviceInfo> devices();

/// `array` itself if it is on `device`, and otherwise a copy there.
ADJOIN_API Array device_put(const Array& array, Device device);

/// An input or a parameter of a program.
struct Port {
  std::string name;
  TensorType type;
};

struct ProgramStatistics {
  /// Kernel launches, library calls and callbacks in a run.
  std::int64_t steps = 0;
  /// How many different kernels those steps use.
  std::int64_t kernels = 0;
  /// Steps that depend on parameters alone, and so run in `set_param`.
  std::int64_t parameter_steps = 0;
  /// The arena that holds a run's intermediate values.
  std::int64_t workspace_bytes = 0;
  /// What the program holds between runs: parameters, or the forms that `set_param` gives them.
  std::int64_t parameter_bytes = 0;
  /// How many of those it did not make, because another program had made them from the same arrays.
  std::int64_t reused_bytes = 0;
};

/// A compiled graph. Copies are handles to the same program. Any number of threads may run it and
/// set its parameters at once. A run returns when its results are complete.
class ADJOIN_API Program {
 public:
  /// Keeps `value` on the device, and redoes the work that depends on it and on parameters alone.
  /// Throws FloatingPointError if it is to be stored at a precision whose range it exceeds.
  void set_param(std::string_view name, const Array& value);
  /// A run sees all of the old values or all of the new. After an error, none has changed.
  void set_params(const NamedArrays& values);

  /// Inputs on another device are copied to this one. The results are new arrays on the device.
  std::vector<Array> run(const NamedArrays& inputs = {}) const;
  /// As `run`, with the inputs in the order of `inputs()`.
  std::vector<Array> run_positional(std::span<const Array> inputs) const;

  /// Writes the results to the caller's arrays, which must not overlap each other or an input.
  /// After the first run this allocates nothing, if all the arrays are on the device.
  void run_into(const NamedArrays& inputs, std::span<const Array> outputs) const;
  void run_positional_into(std::span<const Array> inputs, std::span<const Array> outputs) const;

  /// Each step, what it fused and where it runs, and the bytes of workspace.
  std::string explain() const;
  ProgramStatistics statistics() const;
  /// Times each step of `runs` runs, after one more that warms up. Nothing is donated.
  Profile profile(const NamedArrays& inputs = {}, int runs = 10) const;

  /// Writes the graph, its options and the parameters that are set to one file, for `load_program`.
  /// A failure leaves the old file. See adjoin/saved_program.hpp.
  void save(const std::string& path) const;

  Device device() const;
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& params() const;
  const std::vector<TensorType>& outputs() const;
  /// One for each output if the program came from a file that names them, and otherwise none.
  const std::vector<std::string>& output_names() const;

 private:
  friend class Session;
  friend struct ProgramAccess;
  class State;

  explicit Program(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

struct SessionOptions {
  /// How weights and intermediate f32 values are stored. Inputs and outputs keep their dtypes.
  Precision precision = Precision::F32;
  /// CPU threads for a run. 0 means as many as the affinity mask and the cgroup quota allow.
  int threads = 0;
  /// Refuses to compile a program that needs more bytes than this on the device for one run:
  /// its parameters and their packed forms, constants, workspace and outputs.
  std::optional<std::int64_t> memory_limit = std::nullopt;
  PrecisionPolicy policy = {};
};

/// A device, opened for compiling. Copies are handles to the same session, which is thread-safe.
/// Programs stay valid after their session is destroyed.
class ADJOIN_API Session {
 public:
  /// Throws DeviceError if the device is absent.
  explicit Session(Device device = Device::cpu(), const SessionOptions& options = {});

  Program compile(const Graph& graph, const CompileOptions& options = {}) const;

  Device device() const;
  Precision precision() const;
  int threads() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace adjoin
