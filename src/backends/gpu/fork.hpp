// No GPU's driver survives `fork`, so a child refuses to use one.
#pragma once

#include <string_view>

namespace adjoin::gpu {

/// Notes that a driver is loaded. One note serves all, since WebGPU runs on Vulkan's drivers.
void watch_for_fork();

/// Whether this process is a fork of one that had loaded a driver, which it must leave alone.
bool is_forked();

/// Throws DeviceError in such a process.
void refuse_if_forked(std::string_view backend);

}  // namespace adjoin::gpu
