// The CPU's schedules for the anchors of compiler/sparse_rows.hpp.
#pragma once

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cpu {

/// Vectors run along the width of a dense operand, so that must be contiguous.
inline bool is_sparse_operand(const compiler::StridedView& view) {
  return view.strides.size() < 3 || view.strides.back() == 0 || view.strides.back() == 1;
}

void schedule_sparse(Builder& builder, const compiler::Fusion& fusion, const Target& target);

}  // namespace adjoin::cpu
