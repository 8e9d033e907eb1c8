// ZIP archives, as far as NumPy's .npz files use them: stored or deflated members, of any size.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/source.hpp"

namespace adjoin::formats {

struct ZipMember {
  std::string name;
  /// Where its bytes lie in the archive, compressed or not.
  Extent stored;
  std::int64_t bytes = 0;
  bool is_deflated = false;
  std::uint32_t checksum = 0;
};

bool is_zip(Source& source);

/// The members, which lie within the source and do not overlap.
std::vector<ZipMember> list_members(Source& source);

/// A vector of the member's bytes, which match its checksum.
Array extract(Source& source, const ZipMember& member);

}  // namespace adjoin::formats
