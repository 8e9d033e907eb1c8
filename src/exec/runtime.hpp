// The device interface: all that running a plan needs of a back end.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "adjoin/device.hpp"
#include "exec/plan.hpp"

namespace adjoin::exec {

/// Where kernels record an index out of range. Generated code relies on this layout.
struct IndexFault {
  /// Extents that stand for a number too large for f16 or for bf16. `index` has its f32 bits.
  static constexpr std::int64_t kBeyondF16 = -1;
  static constexpr std::int64_t kBeyondBF16 = -2;

  std::int64_t occurred = 0;
  std::int64_t index = 0;
  std::int64_t extent = 0;
};

/// The mutable state of one run at a time: its arena, stream and recorded commands.
class Context {
 public:
  virtual ~Context() = default;

  /// Runs the plan to its end. Addresses are on the device, aligned for their dtypes, and may
  /// differ from run to run. Allocates nothing after the first run, host calls aside.
  virtual IndexFault run(std::span<void* const> table) = 0;
  /// As `run`, and sets the seconds from the start of the first step to the end of each.
  virtual IndexFault run_timed(std::span<void* const> table, std::span<double> ends);
};

/// One opened device. Thread-safe. Copies are complete when they return.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual Device device() const = 0;
  /// Uninitialised device memory, which may outlive the runtime. Throws MemoryError.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes) = 0;
  /// The most that `allocate` gives at once, however much memory is free.
  virtual std::int64_t largest_allocation() const { return INT64_MAX; }
  virtual void upload(void* target, const void* host, std::int64_t bytes) = 0;
  virtual void download(void* host, const void* source, std::int64_t bytes) = 0;
  virtual void copy(void* target, const void* source, std::int64_t bytes) = 0;
  /// The plan and the runtime outlive the context.
  virtual std::unique_ptr<Context> make_context(const Plan& plan) = 0;
  /// Whether the device runs the loop or branch without the host.
  virtual bool stays_on_device(const ControlFlow& /*control*/) const { return false; }
};

/// Calls `call` with host copies of `buffers`, which are on the device of `runtime`.
void call_on_host(Runtime& runtime, const HostCall& call, std::span<void* const> buffers);

}  // namespace adjoin::exec
