// The composites of the selective scan, with their contracts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/op.hpp"

namespace adjoin::nn {

/// The positions of the operands that the three composites start with.
struct ScanOperand {
  static constexpr std::size_t kX = 0;      ///< [batch, length, channels]
  static constexpr std::size_t kDelta = 1;  ///< [batch, length, channels]
  static constexpr std::size_t kA = 2;      ///< [batch, channels, state]
  static constexpr std::size_t kB = 3;      ///< [batch, length, groups, state]
  static constexpr std::size_t kC = 4;      ///< [batch, length, groups, state]
  static constexpr std::size_t kState = 5;  ///< [batch, channels, state]
  /// Bools, [batch, length]; there only if the attribute `has_resets` is not 0.
  static constexpr std::size_t kResets = 6;

  static std::size_t count(const ir::Attributes& attributes) {
    return kResets + attributes.integer("has_resets");
  }
};

struct ScanExtents {
  ScanExtents(const Shape& x, const Shape& b)
      : batch(x[0]), length(x[1]), channels(x[2]), groups(b[2]), state(b[3]) {}

  std::int64_t group_channels() const { return channels / groups; }

  std::int64_t batch;
  std::int64_t length;
  std::int64_t channels;
  std::int64_t groups;
  std::int64_t state;
};

/// Gives y and the final state.
extern const ir::OpDef kSelectiveScan;

/// Further operands: a tangent for each operand that the attribute `varying` lists. Gives the
/// tangents of y and of the final state.
extern const ir::OpDef kSelectiveScanTangent;

/// Further operands: the cotangents of y and of the final state. Gives those of the six floats.
extern const ir::OpDef kSelectiveScanGradient;

}  // namespace adjoin::nn
