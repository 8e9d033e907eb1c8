// The checks of a decoded file that let the rest of the importer trust its structure.
#pragma once

#include "formats/onnx/file.hpp"

namespace adjoin::onnx {

/// Throws FormatError for a name that is undefined or defined twice, a node with too many or too
/// few inputs or outputs, and nesting or a number of nodes past the limits.
void validate(const formats::Source& source, const File& file);

[[noreturn]] void fail_nesting(const formats::Source& source, std::int64_t offset);

}  // namespace adjoin::onnx
