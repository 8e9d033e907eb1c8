// The safetensors format, and the index that lists the files of a sharded checkpoint.
#pragma once

#include <map>
#include <string>

#include "adjoin/array.hpp"
#include "formats/source.hpp"

namespace adjoin::formats {

NamedArrays read_safetensors(Source& source);

/// For each tensor, the name of the file beside the index that holds it.
std::map<std::string, std::string> read_shard_index(Source& source);

void write_safetensors(const std::string& path, const NamedArrays& host_arrays,
                       const std::map<std::string, std::string>& metadata);

}  // namespace adjoin::formats
