// The CPU schedules of the selective scan and its gradient.
#pragma once

#include "backends/cpu/target.hpp"
#include "compiler/selective_scan.hpp"

namespace adjoin::cpu {

compiler::ScanCuts scan_cuts(const nn::ScanExtents& extents, DType dtype, const Target& target);

/// For either anchor of compiler/selective_scan.hpp. Operands may have any strides.
void schedule_selective_scan(kernel::Builder& builder, const compiler::Fusion& fusion,
                             const Target& target);

}  // namespace adjoin::cpu
