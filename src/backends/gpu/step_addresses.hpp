// Where each step of a plan finds its buffers, on a device whose kernels need them aligned.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "exec/runtime.hpp"

namespace adjoin::gpu {

/// One list, in which each step has the addresses of its buffers and then that of the run's
/// exec::IndexFault. It owns the arena. The runtime and the plan outlive it.
class StepAddresses {
 public:
  /// Throws unless the device has `bytes` bytes at `address`.
  using Check = std::function<void(const void* address, std::int64_t bytes)>;

  StepAddresses(exec::Runtime& runtime, const exec::Plan& plan, std::int64_t alignment, void* fault,
                Check check = nullptr);

  /// Starts a run. A buffer that is not aligned, such as one step's slice in a loop, is copied.
  void bind(std::span<void* const> table);
  /// Ends the run, by copying such outputs back.
  void return_outputs(std::span<void* const> table);

  std::span<void* const> all() const { return addresses_; }
  /// Grows whenever an address changes.
  std::uint64_t version() const { return version_; }
  std::size_t first_of(std::size_t step) const { return firsts_[step]; }
  /// Without the fault's.
  std::span<void* const> of(std::size_t step) const {
    return all().subspan(firsts_[step], plan_.steps[step].buffers.size());
  }

 private:
  /// One entry of the run's table.
  struct Entry {
    void* address = nullptr;
    /// Where it is in the list.
    std::vector<std::size_t> uses;
    std::shared_ptr<void> aligned_copy;
  };

  exec::Runtime& runtime_;
  const exec::Plan& plan_;
  std::int64_t alignment_;
  Check check_;
  /// In pieces: see `exec::Plan::arena_cuts`.
  std::vector<std::shared_ptr<void>> arena_;
  std::vector<Entry> entries_;
  std::vector<void*> addresses_;
  std::vector<std::size_t> firsts_;
  std::uint64_t version_ = 1;
};

}  // namespace adjoin::gpu
