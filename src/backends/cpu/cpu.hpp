// The CPU back end's entry points.
#pragma once

#include <memory>

#include "adjoin/device.hpp"
#include "backends/cpu/target.hpp"
#include "compiler/backend.hpp"

namespace adjoin::cpu {

DeviceInfo device_info();

/// Its programs run on `threads` threads, and its kernels compile on as many.
std::shared_ptr<compiler::Backend> open_backend(int threads, const Target& target = host_target());

}  // namespace adjoin::cpu
