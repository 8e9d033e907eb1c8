#include "backends/cpu/schedules/sparse.hpp"

#include <algorithm>
#include <vector>

#include "compiler/region_emitter.hpp"
#include "compiler/sparse_rows.hpp"

namespace adjoin::cpu {
namespace {

using compiler::emit_epilogue;
using compiler::Fusion;
using compiler::SparseRow;
using compiler::SparseSizes;
using kernel::Variable;

/// Some microseconds of work, counting a vector of terms as one.
constexpr int64_t kTermsPerTask = 8192;
/// How many rows' sums wait in scratch memory for an epilogue in vectors.
constexpr int64_t kRowsPerBlock = 64;
/// Rows up to this length are done without a loop, and longer ones in several running sums.
constexpr int64_t kLongestUnrolled = 12;
/// Independent sums that hide the latency of a multiply-add.
constexpr int kRunningSums = 4;

int64_t rows_per_task(const SparseSizes& sizes, int lanes) {
  return divide_up(kTermsPerTask, (sizes.usual_length + 1) * divide_up(sizes.width, lanes));
}

/// In a mesh nearly all rows have one length, and a loop over so few entries would cost as much as
/// they do. The order of the terms is the same either way.
Expr sum_of_short_row(Builder& builder, const SparseRow& row, const SparseSizes& sizes) {
  const Variable total(builder.constant({sizes.dtype}, 0));
  const auto add = [&](const Index& entry) { total.set(row.add_term(total.get(), entry, 0)); };
  const Expr is_usual = equal(builder.value(row.end() - row.begin()), sizes.usual_length);
  builder.when(is_usual, [&] {
    for (int64_t entry = 0; entry < sizes.usual_length; ++entry) add(row.begin() + entry);
  });
  builder.when(logical_not(is_usual), [&] { row.for_entries(row.begin(), 1, add); });
  return total.get();
}

Expr sum_of_long_row(Builder& builder, const SparseRow& row, const SparseSizes& sizes) {
  std::vector<Variable> totals;
  totals.reserve(kRunningSums);
  for (int i = 0; i < kRunningSums; ++i) totals.emplace_back(builder.constant({sizes.dtype}, 0));
  const auto add = [&](int i, const Index& entry) {
    totals[i].set(row.add_term(totals[i].get(), entry, 0));
  };
  const Index turns = (row.end() - row.begin()) / kRunningSums;
  builder.loop(0, turns, [&](const Index& turn) {
    for (int i = 0; i < kRunningSums; ++i) add(i, row.begin() + (turn * kRunningSums) + i);
  });
  row.for_entries(row.begin() + (turns * kRunningSums), 1, [&](const Index& at) { add(0, at); });
  return (totals[0].get() + totals[1].get()) + (totals[2].get() + totals[3].get());
}

/// Sums are scalar code, which beats a gather, and the epilogue runs in vectors across rows.
void schedule_vector_product(Builder& builder, const Fusion& fusion, const Target& target) {
  const SparseSizes sizes(fusion);
  const int lanes = register_lanes(fusion.region, 1, target);
  const int64_t block_rows = std::min(kRowsPerBlock, round_up(rows_per_task(sizes, 1), lanes));
  const int64_t blocks = divide_up(sizes.rows, block_rows);
  const int sums = builder.allocate(kernel::Buffer::Space::Private, sizes.dtype, block_rows);
  const auto sum_of = sizes.usual_length <= kLongestUnrolled ? sum_of_short_row : sum_of_long_row;

  const auto emit_block = [&](const Index& block) {
    const Index member = block / blocks;
    const Index first = (block % blocks) * block_rows;
    const Index count = builder.min(block_rows, Index(sizes.rows) - first);
    builder.loop(0, count, [&](const Index& i) {
      builder.store(sums, i, sum_of(builder, {builder, fusion, member, first + i}, sizes));
    });
    const auto finish = [&](const Index& i, int rows) {
      emit_vector(builder, fusion.region, 1, {member, first + i, 0}, rows,
                  [&](const Region& version, const Position& position) {
                    const Expr sum = builder.load(sums, i + builder.lanes(rows));
                    emit_epilogue(builder, version, position, sum);
                  });
    };
    builder.loop(0, count / lanes, [&](const Index& vector) { finish(vector * lanes, lanes); });
    if (sizes.rows % lanes == 0) return;
    builder.loop(count / lanes * lanes, count, [&](const Index& i) {
      emit_epilogue(builder, fusion.region, {member, first + i, 0}, builder.load(sums, i));
    });
  };
  parallel_loop(builder, sizes.batch * blocks, rows_per_task(sizes, 1) / block_rows, emit_block);
}

void schedule_form(Builder& builder, const Fusion& fusion) {
  using compiler::kRowsPerForm;
  const SparseSizes sizes(fusion);
  const auto emit_block = [&](const Index& block) {
    const Variable total(builder.constant({sizes.dtype}, 0));
    const Index first = block * kRowsPerForm;
    builder.loop(first, builder.min(first + kRowsPerForm, sizes.rows), [&](const Index& number) {
      const SparseRow row(builder, fusion, 0, number);
      const Expr sum = sum_of_short_row(builder, row, sizes);
      builder.store(fusion.results[0].buffer, number, sum);
      total.set(total.get() + (sum * row.own_element()));
    });
    builder.store(fusion.results[1].buffer, block, total.get());
  };
  parallel_loop(builder, divide_up(sizes.rows, kRowsPerForm),
                rows_per_task(sizes, 1) / kRowsPerForm, emit_block);
}

/// A few vectors of a result's row stay in registers while the row's entries pass.
void schedule_matrix_product(Builder& builder, const Fusion& fusion, const Target& target) {
  const SparseSizes sizes(fusion);
  const int lanes = target.lanes(sizes.dtype);
  const int64_t panel = int64_t{kRunningSums} * lanes;
  const auto emit_row = [&](const Index& item) {
    const Index member = item / sizes.rows;
    const Index number = item % sizes.rows;
    const SparseRow row(builder, fusion, member, number);
    const auto emit_panel = [&](const Index& first, int64_t width) {
      std::vector<Variable> totals;
      std::vector<Index> places;
      for (int64_t done = 0; done < width; done += lanes) {
        const auto count = static_cast<int>(std::min<int64_t>(lanes, width - done));
        totals.emplace_back(builder.constant({sizes.dtype, count}, 0));
        places.push_back(first + done + builder.lanes(count));
      }
      row.for_entries(row.begin(), 1, [&](const Index& entry) {
        for (std::size_t i = 0; i < totals.size(); ++i) {
          totals[i].set(row.add_term(totals[i].get(), entry, places[i]));
        }
      });
      for (std::size_t i = 0; i < totals.size(); ++i) {
        emit_epilogue(builder, fusion.region, {member, number, places[i]}, totals[i].get());
      }
    };
    builder.loop(0, sizes.width / panel, [&](const Index& i) { emit_panel(i * panel, panel); });
    if (sizes.width % panel != 0) emit_panel(round_down(sizes.width, panel), sizes.width % panel);
  };
  parallel_loop(builder, sizes.batch * sizes.rows, rows_per_task(sizes, lanes), emit_row);
}

void schedule_sample(Builder& builder, const Fusion& fusion, const Target& target) {
  const SparseSizes sizes(fusion);
  const int lanes = target.lanes(sizes.dtype);
  parallel_loop(builder, sizes.batch * sizes.rows, rows_per_task(sizes, lanes),
                [&](const Index& item) {
                  const SparseRow row(builder, fusion, item / sizes.rows, item % sizes.rows);
                  row.for_entries(row.begin(), 1, [&](const Index& at) { row.sample(at, lanes); });
                });
}

}  // namespace

void schedule_sparse(Builder& builder, const Fusion& fusion, const Target& target) {
  if (fusion.anchor == &compiler::kSparseSample) {
    schedule_sample(builder, fusion, target);
  } else if (fusion.anchor == &compiler::kSparseForm) {
    schedule_form(builder, fusion);
  } else if (SparseSizes(fusion).width == 1) {
    schedule_vector_product(builder, fusion, target);
  } else {
    schedule_matrix_product(builder, fusion, target);
  }
}

}  // namespace adjoin::cpu
