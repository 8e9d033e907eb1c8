// The WebGPU back end's entry points. wgpu-native is opened on first use.
#pragma once

#include <memory>
#include <vector>

#include "adjoin/device.hpp"
#include "compiler/backend.hpp"

namespace adjoin::webgpu {

/// Discrete GPUs first and software last. Empty if there is no library or adapter.
std::vector<DeviceInfo> devices();

/// Both throw DeviceError, saying what is missing.
std::shared_ptr<exec::Runtime> open_runtime(int index);
std::shared_ptr<compiler::Backend> open_backend(int index);

}  // namespace adjoin::webgpu
