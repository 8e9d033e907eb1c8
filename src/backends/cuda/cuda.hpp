// The CUDA back end's entry points. The driver, NVRTC and cuBLASLt are opened on first use.
#pragma once

#include <memory>
#include <vector>

#include "adjoin/device.hpp"
#include "compiler/backend.hpp"

namespace adjoin::cuda {

/// Empty if there is no driver or no GPU.
std::vector<DeviceInfo> devices();

/// Both throw DeviceError, saying what is missing. The runtime needs only the driver.
std::shared_ptr<exec::Runtime> open_runtime(int index);
std::shared_ptr<compiler::Backend> open_backend(int index);

}  // namespace adjoin::cuda
