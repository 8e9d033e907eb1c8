#include "backends/gpu/sparse.hpp"

#include <algorithm>

#include "backends/gpu/threads.hpp"
#include "compiler/region_emitter.hpp"
#include "compiler/sparse_rows.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Fusion;
using compiler::SparseRow;
using compiler::SparseSizes;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;

/// A thread takes its first entries without a branch, so that their loads are in flight together.
constexpr int64_t kMostUnrolled = 8;

/// The power of two at or above `wanted` that a subgroup holds.
int team_of(int64_t wanted, const Target& target) {
  return power_of_two_covering(wanted, 1, target.subgroup_threads);
}

/// An element of a product, in each of the `team` threads that share it.
Expr sum_of_row(Builder& builder, const SparseRow& row, const SparseSizes& sizes,
                const Index& across, const Index& thread, int team) {
  const Index first = row.begin() + (thread % team);
  const int64_t unrolled = std::min(divide_up(sizes.usual_length, team), kMostUnrolled);
  Expr head = builder.constant({sizes.dtype}, 0);
  for (int64_t turn = 0; turn < unrolled; ++turn) {
    const Index entry = first + (turn * team);
    const Expr more = row.add_term(head, builder.min(entry, sizes.entries - 1), across);
    head = select(builder.value(entry) < builder.value(row.end()), more, head);
  }
  const kernel::Variable total(head);
  row.for_entries(first + (unrolled * team), team,
                  [&](const Index& entry) { total.set(row.add_term(total.get(), entry, across)); });
  return combine_in_subgroup(total.get(), team, sum_of);
}

/// A team for each element of the result. Neighbouring teams read neighbours along the width.
void emit_product(Builder& builder, const Fusion& fusion, const Target& target) {
  const SparseSizes sizes(fusion);
  const int team = team_of(divide_up(sizes.usual_length, kMostUnrolled * sizes.width), target);
  const int64_t count = element_count(fusion.region.extents);
  const Index thread = thread_among(builder, count * team);
  const Share share(builder, thread / team, count);
  const kernel::Position position = kernel::unflatten(share.item, fusion.region.extents);
  const SparseRow row(builder, fusion, position[0], position[1]);

  const Expr sum = sum_of_row(builder, row, sizes, position[2], thread, team);
  builder.when(share.is_real & builder.inside(thread % team, 1),
               [&] { compiler::emit_epilogue(builder, fusion.region, position, sum); });
}

/// A thread for each row, and a workgroup for each part of the form.
void emit_form(Builder& builder, const Fusion& fusion, const Target& target) {
  using compiler::kRowsPerForm;
  const SparseSizes sizes(fusion);
  const Index task = builder.tasks(divide_up(sizes.rows, kRowsPerForm));
  const Index thread = builder.threads(kRowsPerForm);
  const Share share(builder, (task * kRowsPerForm) + thread, sizes.rows);
  const SparseRow row(builder, fusion, 0, share.item);
  const Expr element = row.own_element();
  const Expr sum = sum_of_row(builder, row, sizes, 0, thread, 1);
  builder.when(share.is_real, [&] { builder.store(fusion.results[0].buffer, share.item, sum); });

  const int subgroup = target.subgroup_threads;
  const int subgroups = kRowsPerForm / subgroup;
  const Expr part = combine_in_subgroup(select(share.is_real, sum * element, 0), subgroup, sum_of);
  const int parts = builder.allocate(kernel::Buffer::Space::Shared, sizes.dtype, subgroups);
  builder.when(builder.inside(thread % subgroup, 1),
               [&] { builder.store(parts, thread / subgroup, part); });
  builder.barrier();
  builder.when(builder.inside(thread, 1), [&] {
    const Expr total = reduce_lanes(builder.load(parts, builder.lanes(subgroups)), sum_of);
    builder.store(fusion.results[1].buffer, task, total);
  });
}

/// A team for each row, whose threads write neighbouring entries.
void emit_sample(Builder& builder, const Fusion& fusion, const Target& target) {
  const SparseSizes sizes(fusion);
  const int team = team_of(sizes.usual_length, target);
  const Index thread = thread_among(builder, sizes.batch * sizes.rows * team);
  const Share share(builder, thread / team, sizes.batch * sizes.rows);
  builder.when(share.is_real, [&] {
    const SparseRow row(builder, fusion, share.item / sizes.rows, share.item % sizes.rows);
    row.for_entries(row.begin() + (thread % team), team,
                    [&](const Index& entry) { row.sample(entry, 1); });
  });
}

}  // namespace

void emit_sparse(Builder& builder, const Fusion& fusion, const Target& target) {
  if (fusion.anchor == &compiler::kSparseSample) {
    emit_sample(builder, fusion, target);
  } else if (fusion.anchor == &compiler::kSparseForm) {
    emit_form(builder, fusion, target);
  } else {
    emit_product(builder, fusion, target);
  }
}

}  // namespace adjoin::gpu
