// Kernel IR promises exact arithmetic, which shading languages do not. This finds out what a device
// gets right, and spells out the rest.
#pragma once

#include <functional>
#include <span>

#include "adjoin/array.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::gpu {

/// Which of a device's own instructions round as IEEE 754 says.
struct Exactness {
  struct Operations {
    bool fma = false;
    bool divide = false;
    bool sqrt = false;
    bool round = false;
  };

  Operations f32;
  Operations f64;
  /// Conversions between f16 and f32, with ties, overflow and subnormal halves.
  bool from_f16 = false;
  bool to_f16 = false;
  bool has_f64 = false;
};

/// Runs a kernel as it is written. The arrays, which are on the host, are its arguments.
using KernelRunner = std::function<void(const kernel::Kernel&, std::span<const Array>)>;

/// Compares the device's instructions with the host's, on operands that tell them apart.
Exactness measure_exactness(bool has_f64, const KernelRunner& run);

/// Replaces the instructions that are not exact, and every remainder of floats. Quotients and roots
/// are then correctly rounded, but for a subnormal quotient, which is rounded twice. So is an fma
/// that the device does not fuse, though it is still exact wherever its result can be.
kernel::Kernel with_exact_floats(const kernel::Kernel& kernel, const Exactness& exactness);

}  // namespace adjoin::gpu
