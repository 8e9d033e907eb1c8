// Text from users and from files, which may hold any bytes.
#pragma once

#include <string>
#include <string_view>

namespace adjoin {

/// `text` with U+FFFD in place of each byte that is not part of well-formed UTF-8.
std::string as_utf8(std::string_view text);
bool is_utf8(std::string_view text);

/// Changes only ASCII letters, whatever the locale.
std::string in_lower_case(std::string_view text);

}  // namespace adjoin
