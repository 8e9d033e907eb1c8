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

class ThreadPool;

/// What a user's kernel runs on: the threads of the CPU, or a stream of a GPU.
struct Queue {
  Device device;
  ThreadPool* pool = nullptr;
  void* stream = nullptr;
};

using FailureListener = void (*)() noexcept;

/// A function of the user's, called on the host. It has either a `function` or a `kernel`.
struct HostCall {
  /// Gets host copies of the step's buffers, and fills the last `result_count` of them.
  std::shared_ptr<const std::function<void(std::span<const Array>)>> function;
  std::vector<TensorType> types;
  std::size_t result_count = 0;
  /// Gets the buffers themselves.
  std::function<void(std::span<void* const>, const Queue&)> kernel = nullptr;
  /// Whether `function` runs an operation's CPU kernel, for a device that has none of its own.
  bool is_stand_in = false;
  /// Told once when a run of the plan fails, whether or not it came to this step.
  FailureListener on_failed_run = nullptr;
};

/// The steps expect an output to start as a copy of an input, so it may as well be its memory.
struct Donation {
  std::size_t input = 0;
  std::size_t output = 0;
};

/// Where one of a step's buffers starts.
struct Slot {
  enum class Space : std::uint8_t {
    Table,  ///< `position` is an entry of the run's table of addresses.
    Arena,  ///< `position` is an offset in bytes, a multiple of kArenaAlignment.
  };

  Space space = Space::Arena;
  std::int64_t position = 0;
  /// The size of the buffer, if it is in the arena.
  std::int64_t bytes = 0;
};

inline constexpr std::int64_t kArenaAlignment = 256;

/// A loop or a choice between plans: see control_flow.hpp.
struct ControlFlow;

struct Step {
  std::variant<std::shared_ptr<const Executable>, HostCall, std::shared_ptr<const ControlFlow>>
      action;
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
  std::vector<Donation> donations = {};
  /// How many bytes at the arena's end only some alternatives of the steps use.
  std::int64_t spare_bytes = 0;
  /// Rising offsets at which the arena may be cut into allocations: no buffer lies across one.
  std::vector<std::int64_t> arena_cuts = {};
  /// Whether it is one of many plans for different extents, which had better share their arenas.
  bool is_dynamic = false;

  std::size_t first_param() const { return inputs.size(); }
  std::size_t first_constant() const { return first_param() + params.size(); }
  std::size_t first_output() const { return first_constant() + constants.size(); }
  std::size_t table_size() const { return first_output() + outputs.size(); }
};

}  // namespace adjoin::exec
