// How far one run's output is from another's.
#pragma once

#include "report.hpp"

namespace adjoin::cli {

/// The arrays have one type, and are on any device. A complex element counts as its two parts.
Comparison compare(const Array& actual, const Array& reference);

}  // namespace adjoin::cli
