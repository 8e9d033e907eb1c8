// Where a loop that is one kernel asks whether its run is cancelled.
#pragma once

#include <cstdint>

#include "kernel/builder.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::cpu {

/// Only a loop that may run for tens of milliseconds gets any code. Those share one count of steps,
/// so that a nested loop which always ends early hides no time and makes no call.
class Polls {
 public:
  /// `instructions` is about the most that one step of any loop in the kernel takes.
  Polls(kernel::Builder& builder, int64_t instructions);

  /// Whether the run is still wanted. Null if `loop` is too brief to ask.
  kernel::Expr after_step_of(const transforms::Loop& loop) const;

 private:
  /// One step, and those of the brief loops in it.
  int64_t weight_of_step(const Graph& body) const;
  bool is_brief(int64_t length, int64_t weight) const { return length <= period_ / weight; }

  kernel::Builder& builder_;
  /// Steps between polls, a power of two.
  int64_t period_;
  kernel::Variable steps_;
};

}  // namespace adjoin::cpu
