// Quantised values in a graph. One is read as plain bytes at once, and those are decoded by a
// composite, so no other operation and no kernel knows of quantised dtypes.
#pragma once

#include "ir/op.hpp"

namespace adjoin::ops {

/// The memory of a quantised value, read as u8, with each row's blocks along the last axis. It
/// copies nothing.
extern const ir::OpDef kAsBytes;

/// (u8 [..., bytes of a row]) gives f32 [..., elements of a row]. Attribute: `format`, a dtype.
extern const ir::OpDef kDequantize;

/// The type of `kAsBytes` of a quantised value.
TensorType type_as_bytes(TensorType type);

Value dequantize_bytes(const Value& bytes, DType format);

/// The little-endian unsigned integers of `dtype` that the last axis of `bytes` holds.
Value joined_bytes(const Value& bytes, DType dtype);

}  // namespace adjoin::ops
