// From an object file to code that this process can call.
#pragma once

#include <memory>
#include <string_view>

#include "backends/cpu/abi.hpp"

namespace adjoin::cpu {

/// Links the result of `generate_object`. The code is freed with the pointer's last copy.
/// Thread-safe. Throws DeviceError if it fails, as when the system forbids executable memory.
std::shared_ptr<const KernelFunction> load_object(std::string_view object);

}  // namespace adjoin::cpu
