// Cancellation, for code that must not throw.
#pragma once

#include "adjoin/cancel.hpp"

namespace adjoin {

/// Whether `throw_if_cancelled` will throw on this thread from now on.
bool is_cancelled() noexcept;

}  // namespace adjoin
