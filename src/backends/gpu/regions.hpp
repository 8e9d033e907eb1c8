// The GPU schedules of regions that have no anchor.
#pragma once

#include "backends/gpu/target.hpp"
#include "compiler/region.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// The longest row that one thread reduces alone.
inline constexpr int64_t kLongestLoneRow = 128;

/// For a region that neither reduces nor accumulates: a thread for each vector of elements.
void emit_elements(kernel::Builder& builder, const compiler::Region& region, const Target& target);

/// For any region with a row: a team of threads for each row.
void emit_rows(kernel::Builder& builder, const compiler::Region& region, const Target& target);

/// For a region of one accumulating store and no reduction.
/// Several threads walk each row, and each adds only to the elements that it owns. They share out
/// the waits for memory, and every element still takes its updates in order.
void emit_scatter(kernel::Builder& builder, compiler::Region region, const Target& target);

}  // namespace adjoin::gpu
