// The Vulkan back end's entry points. The loader is opened on first use.
#pragma once

#include <memory>
#include <vector>

#include "adjoin/device.hpp"
#include "compiler/backend.hpp"

namespace adjoin::vulkan {

/// Discrete GPUs first and software last. Empty if there is no loader, driver or usable device.
std::vector<DeviceInfo> devices();

/// Both throw DeviceError, saying what is missing.
std::shared_ptr<exec::Runtime> open_runtime(int index);
std::shared_ptr<compiler::Backend> open_backend(int index);

}  // namespace adjoin::vulkan
