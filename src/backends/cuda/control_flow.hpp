// Loops and branches that the GPU runs by itself, as a CUDA graph with conditional nodes.
#pragma once

#include <memory>
#include <span>

#include "backends/cuda/runtime.hpp"
#include "exec/control_flow.hpp"

namespace adjoin::cuda {

/// False if a body calls the host or a custom kernel, if the driver is too old, or if a step's
/// slices are so large that copying them costs more than waiting for the host.
bool stays_on_device(const Runtime& runtime, const exec::ControlFlow& control);

/// The graph of one step of a plan, and the memory that it works in.
class RecordedControl {
 public:
  virtual ~RecordedControl() = default;

  /// Queues the step without waiting, in the current context. Returns false, with the buffers
  /// untouched, if the driver refuses the graph.
  virtual bool launch(std::span<void* const> buffers, StreamHandle stream) = 0;
  /// Has its loops end as after a fault, if they are running when `stream` gets to this.
  virtual void stop(StreamHandle stream) const = 0;
};

/// Null unless the step `stays_on_device`. `fault` is the device's address of the run's IndexFault.
std::unique_ptr<RecordedControl> record_control(Runtime& runtime, const exec::ControlFlow& control,
                                                void* fault);

}  // namespace adjoin::cuda
