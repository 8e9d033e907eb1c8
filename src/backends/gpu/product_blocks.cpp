#include "backends/gpu/product_blocks.hpp"

#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/block_panels.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Expr;
using kernel::Index;

/// Workgroups that run together cover this many blocks of rows, to share operands in the cache.
constexpr int kBandBlocks = 8;
constexpr int kUnrolledVectors = 4;

Shape batch_of(const compiler::Fusion& product) {
  const Shape& shape = product.operands[0].type.shape;
  return {shape.begin(), shape.end() - 2};
}

}  // namespace

Extents extents_of(const compiler::Fusion& product) {
  const Shape& left = product.operands[0].type.shape;
  return {left[left.size() - 2], product.region.extents.back(), left.back()};
}

Extents choose_block(const compiler::Fusion& product, Extents least, Extents most,
                     const Target& target) {
  const Extents whole = extents_of(product);
  if (target.compiles_slowly) {
    most = {std::min(most.rows, 4 * least.rows), std::min(most.columns, 4 * least.columns),
            least.depth};
  }
  const auto covering = [&](int64_t Extents::* extent) {
    return power_of_two_covering(whole.*extent, static_cast<int>(least.*extent),
                                 static_cast<int>(most.*extent));
  };
  Extents block{covering(&Extents::rows), covering(&Extents::columns), covering(&Extents::depth)};
  const auto count = [&] {
    return element_count(batch_of(product)) * divide_up(whole.rows, block.rows) *
           divide_up(whole.columns, block.columns);
  };
  while (3 * count() < 2 * target.processors) {
    if (block.rows > least.rows &&
        (block.rows >= block.columns || block.columns == least.columns)) {
      block.rows /= 2;
    } else if (block.columns > least.columns) {
      block.columns /= 2;
    } else {
      break;
    }
  }
  return block;
}

ProductBlocks::ProductBlocks(kernel::Builder& builder, const compiler::Fusion& fusion,
                             const FactorLayouts& layouts, int64_t threads, const Target& target)
    : ResultBlock(builder, fusion, layouts.left.rows, layouts.right.columns, threads, target),
      target_(target),
      left_(builder, layouts.left),
      right_(builder, layouts.right) {}

void ProductBlocks::for_each_pair(const std::function<void()>& multiply) const {
  const int64_t depth = left_.layout().columns;
  const auto stage = [&](const Index& pair, const std::function<void()>& meanwhile) {
    const Transfer left(builder_, {&fusion_.operands[0], batch(), Summed::Columns}, first_row(),
                        pair * depth, left_, thread(), target_);
    const Transfer right =
        fusion_.anchor == &compiler::kPanelDot
            ? Transfer(builder_, fusion_, pair * depth, first_column(), right_, thread(), target_)
            : Transfer(builder_, {&fusion_.operands[1], batch(), Summed::Rows}, pair * depth,
                       first_column(), right_, thread(), target_);
    meanwhile();
    left.finish();
    right.finish();
  };
  // The last pair goes first: it alone may be partial, so the loop needs no test.
  const int64_t last = divide_up(extents_.depth, depth) - 1;
  stage(last, [] {});
  builder_.loop(0, last, [&](const Index& pair) {
    stage(pair, [&] {
      // With the loads before it, compilers leave them ahead of the arithmetic that hides them.
      builder_.barrier();
      multiply();
      builder_.barrier();
    });
  });
  builder_.barrier();
  multiply();
}

ResultBlock::ResultBlock(kernel::Builder& builder, const compiler::Fusion& fusion, int64_t rows,
                         int64_t columns, int64_t threads, const Target& target)
    : builder_(builder),
      fusion_(fusion),
      extents_(extents_of(fusion)),
      result_lanes_(
          lanes_dividing(extents_.columns,
                         std::min(most_lanes(fusion.region, target),
                                  target.lanes(arithmetic_dtype(fusion.operands[0].type.dtype))))),
      thread_(builder.threads(static_cast<int>(threads))) {
  const int64_t row_blocks = divide_up(extents_.rows, rows);
  const int band = lanes_dividing(row_blocks, kBandBlocks);
  Shape grid = batch_of(fusion);
  const std::size_t rank = grid.size();
  grid.insert(grid.end(), {row_blocks / band, divide_up(extents_.columns, columns), band});
  batch_ = kernel::unflatten(builder.tasks(element_count(grid)), grid);
  first_row_ = ((batch_[rank] * band) + batch_[rank + 2]) * rows;
  first_column_ = batch_[rank + 1] * columns;
  batch_.resize(rank);
}

Share ResultBlock::vector_at(const Index& column) const {
  return {builder_, (first_column_ + column) / result_lanes_, extents_.columns / result_lanes_};
}

compiler::Point ResultBlock::point_at(const Index& row, const Share& vector) const {
  kernel::Position position = batch_;
  position.push_back(row);
  position.push_back((vector.item * result_lanes_) + builder_.lanes(result_lanes_));
  return {fusion_.region, builder_, std::move(position)};
}

void ResultBlock::start_column_loads(const Index& column) const {
  compiler::Point point = point_at(0, vector_at(column));
  const int row_axis = static_cast<int>(batch_.size());
  for (const int term : plain_loads(builder_, fusion_.region, row_axis, false)) point.value(term);
}

void ResultBlock::store(const Index& row, const Index& column, Expr sums) const {
  const Share result_row(builder_, first_row_ + row, extents_.rows);
  const Share vector = vector_at(column);
  builder_.when(result_row.is_real & vector.is_real, [&] {
    compiler::Point point = point_at(result_row.item, vector);
    point.define_anchor(sums);
    point.store_all();
  });
}

void ResultBlock::store_total(const SharedBlock& partial, const Index& first, int64_t count,
                              const Index& member, const Index& row, const Index& column) const {
  const int64_t members = member.range().high + 1;
  const int64_t row_vectors = partial.layout().columns / result_lanes_;
  const int64_t vectors = partial.layout().rows * row_vectors;
  const auto store_vector = [&](const Index& step) {
    const Share share(builder_, (step * members) + member, vectors);
    const Index down = share.item / row_vectors;
    const Index across = (share.item % row_vectors) * result_lanes_;
    builder_.when(share.is_real, [&] {
      const Index columns = across + builder_.lanes(result_lanes_);
      Expr total = partial.load(down, columns, first);
      for (int64_t i = 1; i < count; ++i) total = total + partial.load(down, columns, first + i);
      store(row + down, column + across, total);
    });
  };
  // Few threads share a processor with so many sums, so each needs independent work.
  const int64_t steps = divide_up(vectors, members);
  const bool is_cheap =
      fusion_.region.cost() * result_lanes_ * kUnrolledVectors <= kMostRepeatedCost;
  const int unrolled = lanes_dividing(steps, is_cheap ? kUnrolledVectors : 1);
  builder_.loop(0, steps / unrolled, [&](const Index& round) {
    for (int i = 0; i < unrolled; ++i) store_vector((round * unrolled) + i);
  });
}

}  // namespace adjoin::gpu
