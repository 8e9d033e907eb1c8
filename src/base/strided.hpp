// Copying between tensors of any layout in host memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "adjoin/shape.hpp"

namespace adjoin {

std::vector<std::int64_t> dense_byte_strides(const TensorType& type);

/// Strides are in bytes, and may be 0 or negative. Neither side need be aligned.
void copy_elements(const TensorType& type, const void* source,
                   std::span<const std::int64_t> source_strides, void* target,
                   std::span<const std::int64_t> target_strides);

}  // namespace adjoin
