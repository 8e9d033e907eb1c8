// What the compiler hands to a device: steps over one arena.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "adjoin/array.hpp"

namespace adjoin::exec {

/// A compiled kernel or a prepared library call. Only the runtime it was made for looks inside.
class Executable {
 public:
  virtual ~Executable() = default;

  /// What runs, for `explain`: "kernel, 8 tasks", "cuBLASLt".
  virtual std::string describe() const = 0;
};

/// A function of the user's, called on the host with copies of its step's buffers.
struct HostCall {
  std::shared_ptr<const std::function<void(std::span<const Array>)>> function;
  std::vector<TensorType> types;
};

/// Where one of a step's buffers starts.
struct Slot {
  enum class Space : std::uint8_t {
    Table,  ///< `position` is an entry of the run's table of addresses.
    Arena,  ///< `position` is an offset in bytes, a multiple of kArenaAlignment.
  };

  Space space = Space::Arena;
  std::int64_t position = 0;
};

inline constexpr std::int64_t kArenaAlignment = 256;

struct Step {
  std::variant<std::shared_ptr<const Executable>, HostCall> action;
  std::vector<Slot> buffers;
  /// What the step computes, for `explain`.
  std::string description;
};

/// Immutable, so any number of runs share it. A run's table of addresses holds the inputs, then
/// the parameters, the constants and the outputs. Only the outputs are written.
struct Plan {
  std::vector<TensorType> inputs;
  std::vector<TensorType> params;
  /// On the plan's device.
  std::vector<Array> constants;
  std::vector<TensorType> outputs;
  std::vector<Step> steps;
  std::int64_t arena_bytes = 0;

  std::size_t first_param() const { return inputs.size(); }
  std::size_t first_constant() const { return first_param() + params.size(); }
  std::size_t first_output() const { return first_constant() + constants.size(); }
  std::size_t table_size() const { return first_output() + outputs.size(); }
};

}  // namespace adjoin::exec
