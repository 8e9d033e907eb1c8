// Kernels, compiled by the driver.
#pragma once

#include <memory>
#include <vector>

#include "backends/vulkan/runtime.hpp"
#include "base/disk_cache.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::vulkan {

/// The executables of this back end.
struct Pipeline final : exec::Executable {
  struct Argument {
    int64_t bytes = 0;
    bool is_written = false;
  };

  std::string describe() const override;

  Owned<VkPipeline> handle;
  std::vector<Argument> arguments;
  gpu::Grid grid = {};
  int64_t tasks = 0;
  int threads = 0;
  bool uses_tiles = false;
};

/// Takes `kernel` as `print` does. What the driver makes of it is kept in `cache`. If `ADJOIN_DUMP`
/// names a folder, the kernel IR and the SPIR-V are written there.
std::shared_ptr<const Pipeline> build_pipeline(const Runtime& runtime, const kernel::Kernel& kernel,
                                               const DiskCache& cache);

/// Builds `kernel` and runs it once. Its arguments are copies of the host's `arrays`, which are
/// then copied back.
void run_alone(Runtime& runtime, const kernel::Kernel& kernel, std::span<const Array> arrays);

}  // namespace adjoin::vulkan
