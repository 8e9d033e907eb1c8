// Matrix Market files.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "adjoin/export.hpp"
#include "adjoin/sparse.hpp"

namespace adjoin::sparse {

/// Reads a real, integer or pattern matrix of any symmetry, in coordinate or array form. The values
/// are f64, each row is in order, and repeated entries are added.
ADJOIN_API HostCSR load_matrix_market(const std::string& path);
ADJOIN_API HostCSR load_matrix_market(std::span<const std::byte> bytes);

/// Replaces `path` atomically, with every value exact. The arrays may be on any device.
ADJOIN_API void save_matrix_market(const std::string& path, const HostCSR& matrix);

}  // namespace adjoin::sparse
