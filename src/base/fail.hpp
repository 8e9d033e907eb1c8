// Throwing the library's errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "adjoin/error.hpp"

namespace adjoin {

template <class ErrorType, class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw ErrorType(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// Checks an invariant of the library itself, in every build.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw InternalError(std::string("internal error, expected that ") + invariant);
}

}  // namespace adjoin
