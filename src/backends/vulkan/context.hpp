// Running a plan from command buffers that are recorded once.
#pragma once

#include <memory>
#include <vector>

#include "backends/vulkan/runtime.hpp"

namespace adjoin::vulkan {

/// For each step, whether it must wait for the kernels since the last step that waited.
std::vector<bool> place_barriers(const exec::Plan& plan);

std::unique_ptr<exec::Context> make_context(Runtime& runtime, const exec::Plan& plan);

}  // namespace adjoin::vulkan
