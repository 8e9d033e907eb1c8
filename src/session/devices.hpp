// Opening devices, and moving arrays between them.
#pragma once

#include <memory>
#include <vector>

#include "adjoin/array.hpp"
#include "compiler/backend.hpp"
#include "exec/runtime.hpp"

namespace adjoin::session {

/// What "auto" chooses among, the best first: CUDA's GPUs, Vulkan's, WebGPU's, and last the
/// CPU. No software device is among them.
std::vector<DeviceInfo> ranked_devices();

/// Throws DeviceError if the device is absent.
std::shared_ptr<compiler::Backend> open_backend(Device device, int threads);

/// An array on the runtime's device, whose elements are not yet set.
Array allocate_array(exec::Runtime& runtime, const TensorType& type);

/// A new array on the runtime's device, from one on any device.
Array copy_to(exec::Runtime& runtime, const Array& array);

/// Copies between arrays of one type, each on any device.
void copy_into(const Array& target, const Array& source);

}  // namespace adjoin::session
