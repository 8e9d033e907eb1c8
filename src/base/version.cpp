#include "adjoin/version.hpp"

namespace adjoin {

std::string_view version() { return ADJOIN_VERSION; }

}  // namespace adjoin
