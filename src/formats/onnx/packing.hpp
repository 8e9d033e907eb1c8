// Small unsigned integers that share words, each in the bits above those of the one before.
#pragma once

#include <cstdint>

#include "adjoin/graph.hpp"

namespace adjoin::onnx {

/// The first `count` fields of `width` bits along the last axis of `words`, which is u8 or u32 and
/// has just enough of them. The result has the narrowest unsigned dtype that holds a field.
Value unpack_fields(const Value& words, std::int64_t width, std::int64_t count);

}  // namespace adjoin::onnx
