// Running kernels with each of their buffers beside a guard page, for finding overruns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/abi.hpp"
#include "base/guard_pages.hpp"

namespace adjoin::cpu {

/// As `plain`, but each temporary of a plan has memory of its own, and a run works on copies of
/// its inputs, parameters, constants and outputs.
std::shared_ptr<exec::Runtime> with_guard_pages(std::shared_ptr<exec::Runtime> plain,
                                                GuardSide side);

/// The scratch buffers of a kernel that takes them as further arguments.
class GuardedScratch {
 public:
  /// What one thread needs to call kernels. They share the blocks of one position and size.
  struct Memory {
    std::map<std::pair<std::size_t, int64_t>, std::shared_ptr<void>> blocks;
    std::vector<void*> arguments;
  };

  /// Changes `kernel` so that it does.
  GuardedScratch(kernel::Kernel& kernel, GuardSide side);

  /// Adds what `call` needs, so that it allocates nothing.
  void reserve(Memory& memory) const;

  /// `function` is that kernel's, and `arguments` are those of the unchanged one.
  void call(KernelFunction function, void* const* arguments, Memory& memory,
            exec::IndexFault* fault, int64_t begin, int64_t end) const;

 private:
  GuardSide side_;
  std::size_t argument_count_ = 0;
  std::vector<int64_t> scratch_bytes_;
};

}  // namespace adjoin::cpu
