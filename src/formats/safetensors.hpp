// The safetensors format, and the index that lists the files of a sharded checkpoint.
#pragma once

#include <map>
#include <string>

#include "adjoin/array.hpp"
#include "adjoin/metadata.hpp"
#include "formats/source.hpp"

namespace adjoin::formats {

/// The format has no magic string, so this is false only for what is plainly something else.
bool may_be_safetensors(Source& source);

NamedArrays read_safetensors(Source& source);
Metadata read_safetensors_metadata(Source& source);

/// For each tensor, the name of the file beside the index that holds it.
std::map<std::string, std::string> read_shard_index(Source& source);

void write_safetensors(const std::string& path, const NamedArrays& host_arrays,
                       const std::map<std::string, std::string>& metadata);

}  // namespace adjoin::formats
