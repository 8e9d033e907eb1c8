// The GPU schedules of the selective scan and its gradient.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/selective_scan.hpp"

namespace adjoin::gpu {

/// Whether a channel's state fits the registers of one subgroup, and its steps shared memory.
bool scan_fits(const ir::Call& call, const Target& target);

compiler::ScanCuts scan_cuts(const nn::ScanExtents& extents, DType dtype, const Target& target);

/// For either anchor of compiler/selective_scan.hpp. Operands may have any strides.
void emit_selective_scan(kernel::Builder& builder, const compiler::Fusion& fusion,
                         const Target& target);

}  // namespace adjoin::gpu
