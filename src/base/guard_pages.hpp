// Buffers beside a page that cannot be touched, so that code which overruns one stops at once.
#pragma once

#include <cstdint>
#include <memory>

namespace adjoin {

enum class GuardSide : std::uint8_t { None, After, Before };

/// What `$ADJOIN_GUARD_PAGES` asks for. Throws ArgumentError unless that is "after", "before" or
/// empty.
GuardSide guard_side();

/// Memory that ends, or starts, exactly where an inaccessible page does the opposite. It is aligned
/// only for elements whose size divides `bytes`, and starts out as NaNs. Throws MemoryError.
std::shared_ptr<void> allocate_guarded(std::int64_t bytes, GuardSide side);

}  // namespace adjoin
