// NumPy's files.
#pragma once

#include "adjoin/array.hpp"
#include "formats/source.hpp"

namespace adjoin::formats {

/// The .npy files in a ZIP archive, by their names without that ending.
NamedArrays read_npz(Source& source);

}  // namespace adjoin::formats
