// 64-bit integers for devices that have none, which token ids and indices need all the same.
#pragma once

#include "kernel/kernel.hpp"

namespace adjoin::gpu {

/// Computes every i64 and u64 exactly, as two u32. Their buffers become u32 of twice the length,
/// which must be under 2^31. Offsets and loop counters become i32, as do a Fault's numbers, which
/// saturate. Throws UnsupportedError where a 64-bit integer meets an f64.
kernel::Kernel with_word_pairs(const kernel::Kernel& kernel);

}  // namespace adjoin::gpu
