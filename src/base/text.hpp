// Users' text, made fit for formats that insist on Unicode.
#pragma once

#include <string>
#include <string_view>

namespace adjoin {

/// `text` with U+FFFD in place of each byte that is not part of well-formed UTF-8.
std::string as_utf8(std::string_view text);

}  // namespace adjoin
