// The runtime's two files, which cmake/EmbedRuntime.cmake makes of the library's own sources.
#pragma once

#include <string_view>

namespace adjoin::aot {

extern const std::string_view kRuntimeHeader;
extern const std::string_view kRuntimeSource;

}  // namespace adjoin::aot
