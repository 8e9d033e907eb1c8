// Loops and branches: a step that runs other plans, and how the host drives it on any device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "exec/runtime.hpp"

namespace adjoin::exec {

/// The step has a buffer for each input of a plan, and then one for each output. The plans have no
/// parameters.
struct ControlFlow {
  enum class Kind : std::uint8_t {
    Scan,
    While,  ///< A step runs only if the first carry, a bool, holds.
    Cond,   ///< The first input, a bool, says which plan runs.
  };

  struct Carry {
    std::size_t input = 0;
    std::size_t output = 0;
    /// Whether the body expects the two to be one buffer. Otherwise they must not overlap.
    bool is_in_place = false;
  };

  Kind kind = Kind::Scan;
  /// A loop's body, or the branches for false and for true.
  std::vector<Plan> plans;

  /// A loop's number of steps, or the bound on it.
  std::int64_t length = 0;
  bool is_reversed = false;
  /// Outputs that are the next step's inputs.
  std::vector<Carry> carries = {};
  /// The inputs and outputs whose buffers have a slice for each step, which is used in place.
  std::vector<std::size_t> sliced_inputs = {};
  std::vector<std::size_t> sliced_outputs = {};
};

/// Null for any other step.
const ControlFlow* control_flow_of(const Step& step);

/// The plans nested in `plan` at any depth, and `plan` itself.
std::vector<const Plan*> plans_within(const Plan& plan);

/// A context whose table is the buffers of the step. The work before the step must be complete
/// when it runs.
std::unique_ptr<Context> make_driven_context(Runtime& runtime, const ControlFlow& control);

/// For each step of `plan`: null, or the driven context of that control flow.
std::vector<std::unique_ptr<Context>> make_nested_contexts(Runtime& runtime, const Plan& plan);

/// The memory that a context takes for intermediate values, with those of nested plans.
std::int64_t workspace_bytes(const Plan& plan);

}  // namespace adjoin::exec
