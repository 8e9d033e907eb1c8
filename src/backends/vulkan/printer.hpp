// Kernel IR as SPIR-V.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/vulkan/abilities.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::vulkan {

struct Shader {
  /// A module whose entry point is "main". Its one push constant is the address of a list of
  /// addresses: the kernel's arguments, each aligned to 16 bytes, and then an exec::IndexFault.
  std::vector<std::uint32_t> words;
  gpu::Grid grid = {};
  /// Whether the pipeline must have full subgroups, of the target's size.
  bool needs_subgroups = false;
  bool uses_tiles = false;
};

/// Prints each float instruction as the device's own, and takes no remainder of floats: see
/// `gpu::with_exact_floats`. Throws UnsupportedError if the kernel needs what the device lacks.
Shader print(const kernel::Kernel& kernel, const Abilities& abilities);

}  // namespace adjoin::vulkan
