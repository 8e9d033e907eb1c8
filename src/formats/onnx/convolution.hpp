// What the quantised operators share with Conv.
#pragma once

#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {

inline constexpr std::string_view kConvAttributes =
    "auto_pad dilations group kernel_shape pads strides";

/// The convolution that the attributes of `call` describe. `bias` is optional.
Value convolve(const Call& call, const Value& x, const Value& weights, const Value& bias);

}  // namespace adjoin::onnx
