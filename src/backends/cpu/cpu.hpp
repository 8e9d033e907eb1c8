// The CPU back end's entry points.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "adjoin/device.hpp"
#include "backends/cpu/target.hpp"
#include "compiler/backend.hpp"

namespace adjoin::cpu {

DeviceInfo device_info();

/// Its programs run on `threads` threads, and its kernels compile on as many.
std::shared_ptr<compiler::Backend> open_backend(int threads, const Target& target = host_target());

/// Gives an executable for each kernel.
using KernelCompiler = std::function<std::vector<std::shared_ptr<const exec::Executable>>(
    std::span<const kernel::Kernel>)>;

/// Schedules for `target`, which may be any processor, and leaves the kernels to `compile`.
std::shared_ptr<compiler::Backend> open_backend(int threads, const Target& target,
                                                KernelCompiler compile);

}  // namespace adjoin::cpu
