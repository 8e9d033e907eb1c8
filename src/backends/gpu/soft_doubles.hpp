// Basic f64 arithmetic for devices that have none. Python's numbers are f64 until they meet an
// array, so even a graph of f32 arrays needs this much.
#pragma once

#include <optional>

#include "kernel/kernel.hpp"

namespace adjoin::gpu {

/// Holds every f64 as a u64 of its bits. Sums, products, quotients, comparisons, and conversions
/// from anything and to f32, are as IEEE 754 says. Gives nothing if the kernel does more with f64.
std::optional<kernel::Kernel> with_soft_doubles(const kernel::Kernel& kernel);

}  // namespace adjoin::gpu
