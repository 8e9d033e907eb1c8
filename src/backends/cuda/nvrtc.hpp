// Compiling CUDA C++ to machine code with NVRTC, which needs no GPU.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/disk_cache.hpp"

namespace adjoin::cuda {

/// Thread-safe.
class SourceCompiler {
 public:
  /// `architecture` is 90 for compute capability 9.0. Throws DeviceError if there is no NVRTC of
  /// CUDA `newest_major` or earlier, or if it does not know the architecture.
  SourceCompiler(int architecture, int newest_major, DiskCache cache);

  /// A cubin for each source, with IEEE arithmetic and no contraction. Those that are not in the
  /// cache compile in parallel, and none starts once the call is cancelled.
  std::vector<std::string> compile(std::span<const std::string> sources) const;

 private:
  struct Api;

  std::string compile_one(const std::string& source) const;

  std::shared_ptr<const Api> api_;
  std::vector<std::string> options_;
  /// What a cubin depends on besides its source.
  std::string key_prefix_;
  DiskCache cache_;
};

}  // namespace adjoin::cuda
