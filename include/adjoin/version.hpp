#pragma once

#include <string_view>

#include "adjoin/export.hpp"

namespace adjoin {

/// The library's version, as "major.minor.patch".
ADJOIN_API std::string_view version();

}  // namespace adjoin
