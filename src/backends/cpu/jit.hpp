// From kernels to executables, compiling only what neither this process nor the disk cache has.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/abi.hpp"
#include "backends/cpu/target.hpp"
#include "base/disk_cache.hpp"
#include "exec/plan.hpp"

namespace adjoin::cpu {

class GuardedScratch;

/// The only kind of executable in a plan for the CPU.
struct CompiledKernel final : exec::Executable {
  std::string describe() const override;

  std::shared_ptr<const KernelFunction> function;
  int64_t tasks = 0;
  /// See `kernel::Kernel::sizes`.
  std::vector<int64_t> sizes;
  /// For each thread.
  int64_t scratch_bytes = 0;
  /// Null unless it was compiled for guard pages, and then the only way to call `function`.
  std::shared_ptr<const GuardedScratch> guarded_scratch;
  /// The stem of its files in `$ADJOIN_DUMP`; empty if that is not set.
  std::string dump_name;
};

/// An executable for each kernel, compiled on up to `threads` threads. Equal kernels share one, as
/// long as any program holds it. Those that differ only in their sizes share their code, which is
/// also kept if it was used lately. If `ADJOIN_DUMP` names a folder, each new executable's kernel
/// IR and object file are written there, and its address to /tmp/perf-PID.map.
std::vector<std::shared_ptr<const exec::Executable>> compile_kernels(
    std::span<const kernel::Kernel> kernels, const Target& target, const DiskCache& cache,
    int threads);

}  // namespace adjoin::cpu
