// Settings that take abilities away from a device, to test what lesser devices do.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <functional>
#include <string_view>

#include "base/fail.hpp"

namespace adjoin::gpu {

/// Calls `lower` for each item of `limits`, such as "i64=0,workgroups=5". Throws ArgumentError,
/// naming `setting`, for any other text and where `lower` returns false.
inline void read_limits(std::string_view setting, std::string_view limits,
                        const std::function<bool(std::string_view, std::int64_t)>& lower) {
  while (!limits.empty()) {
    const std::string_view item = limits.substr(0, limits.find(','));
    limits.remove_prefix(std::min(item.size() + 1, limits.size()));
    const std::string_view name = item.substr(0, item.find('='));
    const char* const last = std::to_address(item.end());
    std::int64_t limit = -1;
    const bool is_number =
        name.size() < item.size() &&
        std::from_chars(std::to_address(name.end()) + 1, last, limit).ptr == last;
    if (!is_number || limit < 0 || !lower(name, limit)) {
      fail<ArgumentError>("{}: expected an ability and a number, such as i64=0, got \"{}\"",
                          setting, item);
    }
  }
}

}  // namespace adjoin::gpu
