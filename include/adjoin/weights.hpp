// Files of named arrays, such as a model's checkpoint: see docs/formats.md.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/metadata.hpp"

namespace adjoin {

/// Reads an .npz, GGUF or safetensors file, the index of a sharded one, or a Hugging Face model's
/// folder. The arrays may map the file, so while they live it may be replaced or removed, but not
/// changed in place.
ADJOIN_API NamedArrays load_weights(const std::string& path);
/// Copies the arrays out of a file's bytes.
ADJOIN_API NamedArrays load_weights(std::span<const std::byte> bytes);

/// What the same files say about their arrays, which are not read. An .npz file says nothing.
ADJOIN_API Metadata load_metadata(const std::string& path);
ADJOIN_API Metadata load_metadata(std::span<const std::byte> bytes);

struct SaveOptions {
  /// Text that is stored beside the arrays.
  std::map<std::string, std::string> metadata = {};
};

/// Replaces `path` atomically with a safetensors file. The arrays may be on any device.
ADJOIN_API void save_weights(const std::string& path, const NamedArrays& weights,
                             const SaveOptions& options = {});

}  // namespace adjoin
