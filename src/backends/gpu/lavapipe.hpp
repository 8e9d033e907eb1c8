// Which versions of Mesa's software device may be used, be it through Vulkan or through WebGPU.
#pragma once

#include <string_view>
#include <utility>

namespace adjoin::gpu {

/// That of Mesa 22.3 silently ends loops after 65,535 steps, and loses the signs of zeros.
constexpr bool is_sound_lavapipe(unsigned major, unsigned minor) {
  return std::pair(major, minor) >= std::pair(26U, 2U);
}

/// What any other lacks.
inline constexpr std::string_view kSoundLavapipe =
    "Mesa 26.2, the oldest lavapipe that is known to give right answers";

}  // namespace adjoin::gpu
