#pragma once

#include <cstdint>

#include "ir/op.hpp"

namespace adjoin::ops {

/// A view that replaces `axis` by two: the place within a window, and the window, for as many as
/// fit. Place p of window w is the operand's position `w * stride + p * dilation`.
extern const ir::OpDef kWindows;

/// Its attributes.
struct Windows {
  std::int64_t axis = 0;
  std::int64_t length = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;

  static Windows of(const ir::Attributes& attributes);
  Value over(const Value& x) const;
};

}  // namespace adjoin::ops
