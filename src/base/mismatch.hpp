#pragma once

#include <string>

#include "adjoin/error.hpp"
#include "adjoin/shape.hpp"

namespace adjoin {

/// For two types that differ: throws ShapeError if their shapes do, and otherwise DTypeError.
[[noreturn]] inline void fail_mismatch(const TensorType& a, const TensorType& b,
                                       const std::string& message) {
  if (a.shape != b.shape) throw ShapeError(message);
  throw DTypeError(message);
}

}  // namespace adjoin
