// NumPy's .npy files.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"

namespace adjoin {

/// Reads format versions 1 to 3, in either byte order and either axis order, to a host array.
ADJOIN_API Array load_npy(const std::string& path);
ADJOIN_API Array load_npy(std::span<const std::byte> bytes);

/// Replaces `path` atomically. The array may be on any device.
ADJOIN_API void save_npy(const std::string& path, const Array& array);

}  // namespace adjoin
