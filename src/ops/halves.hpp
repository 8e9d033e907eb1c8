// Work on halves that takes several steps is done in f32, and rounded once at the end.
#pragma once

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"

namespace adjoin::ops {

/// f32 for a half, and any other dtype itself.
inline DType working_dtype(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

inline Value widen_half(const Value& x) { return is_half(x.dtype()) ? astype(x, DType::F32) : x; }

}  // namespace adjoin::ops
