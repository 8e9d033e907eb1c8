// Convolution and pooling, on [batch, channels, spatial axes...]. Layouts and results are
// PyTorch's.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::nn {

/// How many positions go before and after each spatial axis.
using Padding = std::vector<std::pair<std::int64_t, std::int64_t>>;

// Each list in these options has an entry for every spatial axis, one entry for all of them, or
// none for the default.

struct ConvOptions {
  Shape stride = {};
  Padding padding = {};
  /// The distance between a window's elements.
  Shape dilation = {};
  /// Channels are cut into this many runs, each convolved apart from the others.
  std::int64_t groups = 1;
};

/// The cross-correlation of `x` with `weights` [output channels, channels / groups, window...].
/// `bias` is optional, and has an element for each output channel.
ADJOIN_API Value conv(const Value& x, const Value& weights, const Value& bias = {},
                      const ConvOptions& options = {});

/// The transpose of `conv` with these options and `weights` [channels, output channels / groups,
/// window...]. A strided `conv` maps several extents to one: the result has the least of them,
/// plus `output_padding`, which must be less than the stride.
ADJOIN_API Value conv_transpose(const Value& x, const Value& weights, const Value& bias = {},
                                const ConvOptions& options = {}, const Shape& output_padding = {});

struct PoolOptions {
  /// The window by default.
  Shape stride = {};
  Padding padding = {};
  Shape dilation = {};
};

/// Padding counts as the dtype's lowest value. Ties share the derivative equally.
ADJOIN_API Value max_pool(const Value& x, const Shape& window, const PoolOptions& options = {});

/// Padding counts as zeros if `count_include_pad`, and is otherwise left out of the mean.
ADJOIN_API Value avg_pool(const Value& x, const Shape& window, const PoolOptions& options = {},
                          bool count_include_pad = true);

}  // namespace adjoin::nn
