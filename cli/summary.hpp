// Short accounts of arrays, and of files of them.
#pragma once

#include <string>

#include "report.hpp"

namespace adjoin::cli {

/// `array` is on the host.
ArrayReport summarize(const Array& array);

/// Whether `path` is for `load_weights`, to judge by its name or, for GGUF, by its first bytes.
bool holds_weights(const std::string& path);
WeightsReport summarize_weights(const std::string& path);

}  // namespace adjoin::cli
