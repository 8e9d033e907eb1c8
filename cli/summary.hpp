// Short accounts of arrays, of files of them, and of models.
#pragma once

#include <string>

#include "report.hpp"
#include "subject.hpp"

namespace adjoin::cli {

/// `array` is on the host.
ArrayReport summarize(const Array& array);

ModelReport summarize(const Subject& subject);

/// Whether `path` is for `load_weights`, to judge by its name or, for GGUF, by its first bytes.
bool holds_weights(const std::string& path);
WeightsReport summarize_weights(const std::string& path);

}  // namespace adjoin::cli
