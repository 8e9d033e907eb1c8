// A host array's elements as bytes, for hashing, comparing and writing them.
#pragma once

#include <cstddef>
#include <string_view>

#include "adjoin/array.hpp"

namespace adjoin {

inline std::string_view bytes_of(const Array& array) {
  return {static_cast<const char*>(array.data()), static_cast<std::size_t>(array.size_bytes())};
}

}  // namespace adjoin
