// GGUF files, for readers that tell formats apart.
#pragma once

#include "adjoin/gguf.hpp"
#include "formats/source.hpp"

namespace adjoin::formats {

bool is_gguf(Source& source);

/// `source` may be any part of a split model, if it is a file.
Gguf read_gguf(Source& source);
/// Leaves the tensors alone, and so takes those of any type.
Metadata read_gguf_metadata(Source& source);

}  // namespace adjoin::formats
