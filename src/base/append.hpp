// Joining words and numbers, for the texts that every compilation makes as cache keys. This is
// several times faster than formatting them.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace adjoin {

inline void append_part(std::string& text, std::string_view words) { text.append(words); }

inline void append_part(std::string& text, std::int64_t number) {
  std::array<char, 20> digits{};
  const char* const end = std::to_chars(digits.begin(), digits.end(), number).ptr;
  text.append(digits.data(), end - digits.data());
}

template <class... Parts>
void append(std::string& text, const Parts&... parts) {
  (append_part(text, parts), ...);
}

}  // namespace adjoin
