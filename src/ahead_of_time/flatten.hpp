// From nested plans to one list of instructions, which is all that the runtime has to understand.
#pragma once

#include <cstdint>
#include <vector>

#include "ahead_of_time/runtime/image.hpp"
#include "ahead_of_time/schedule.hpp"
#include "ahead_of_time/weights_file.hpp"

namespace adjoin::aot {

/// The parts of an Image, and the weights that it reads.
struct FlatPlan {
  std::vector<Instruction> instructions;
  std::vector<Operand> operands;
  /// All different. They belong to the ScheduledPlan.
  std::vector<const kernel::Kernel*> kernels;
  std::vector<std::int64_t> donors;
  WeightsFile weights;
  std::int64_t register_count = 0;
  std::int64_t workspace_bytes = 0;
  std::int64_t scratch_bytes = 0;
};

/// Loops and branches come to do as exec/control_flow.cpp does.
FlatPlan flatten(const ScheduledPlan& scheduled);

}  // namespace adjoin::aot
