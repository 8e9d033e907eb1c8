// The GPU schedules of regions that have no anchor.
#pragma once

#include <functional>

#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"
#include "compiler/region_emitter.hpp"
#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// The longest row that one thread reduces alone.
inline constexpr int64_t kLongestLoneRow = 128;

bool reduces(const compiler::Region& region);

/// Emits the loads that need no other term, so that the work which follows hides their latency.
void start_loads(const compiler::Region& region, compiler::Point& point);

/// The terms that load from an input, need no other term, and do or do not vary along `axis`.
std::vector<int> plain_loads(const kernel::Builder& builder, const compiler::Region& region,
                             int axis, bool vary);

/// For a region that neither reduces nor accumulates: a thread for each vector of elements.
void emit_elements(kernel::Builder& builder, const compiler::Region& region, const Target& target);

/// For any region with a row: a team of threads for each row.
void emit_rows(kernel::Builder& builder, const compiler::Region& region, const Target& target);

/// For a region of one accumulating store and no reduction.
/// Several threads walk each row, and each adds only to the elements that it owns. They share out
/// the waits for memory, and every element still takes its updates in order.
void emit_scatter(kernel::Builder& builder, compiler::Region region, const Target& target);

/// For a fusion with companions: each of its regions gets workgroups of its own.
void emit_companions(kernel::Builder& builder, const compiler::Fusion& fusion,
                     const Target& target);

/// Whether a region that does not accumulate is small enough to be a prologue.
bool fits_workgroup(const compiler::Region& region, const Target& target);

/// `thread` ranges over a workgroup of at least kUsualThreads, which then waits for the results.
void emit_prologue(kernel::Builder& builder, const compiler::Fusion& fusion,
                   const kernel::Index& task, const kernel::Index& thread, const Target& target);

/// The `count` rows from `first` on of a region with two axes, after the work that `prepare` emits.
/// Loads of arguments start before that work, as far as `spare_bytes` of each thread can hold them.
void emit_rows_after(kernel::Builder& builder, const compiler::Region& region,
                     const kernel::Index& first, int64_t count, const kernel::Index& thread,
                     const std::function<void()>& prepare, int64_t spare_bytes,
                     const Target& target);

/// Whether this workgroup does a store.
using StoreGuard = std::function<kernel::Expr(const compiler::Store&)>;

// The two forms of a prologue.
void emit_elements_in_workgroup(kernel::Builder& builder, const compiler::Region& region,
                                const kernel::Index& thread, const StoreGuard& guard,
                                const Target& target);
void emit_rows_in_workgroup(kernel::Builder& builder, const compiler::Region& region,
                            const kernel::Index& thread, const StoreGuard& guard,
                            const Target& target);

}  // namespace adjoin::gpu
