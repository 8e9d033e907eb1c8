// GGUF, the format of llama.cpp's models: see docs/formats.md.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/metadata.hpp"

namespace adjoin {

struct Gguf {
  Metadata metadata;
  /// Shapes are in NumPy's order, the reverse of the file's. Quantised tensors stay in blocks.
  NamedArrays tensors;
};

/// Reads versions 2 and 3. Any part of a split model gives the whole. The tensors map the file, so
/// while they live it may be replaced or removed, but not changed in place.
ADJOIN_API Gguf load_gguf(const std::string& path);
/// Copies the tensors out of a file's bytes.
ADJOIN_API Gguf load_gguf(std::span<const std::byte> bytes);

}  // namespace adjoin
