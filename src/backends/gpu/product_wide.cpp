// The wide route of a product: each thread keeps a patch of sums in registers, and adds an outer
// product to it for each step of the depth.
#include <vector>

#include "backends/gpu/product_blocks.hpp"
#include "backends/gpu/threads.hpp"
#include "base/fail.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Variable;

/// A patch is one or two of these along each side.
constexpr int64_t kPatchUnit = 4;
/// The most threads along each side of a block.
constexpr int64_t kSideThreads = 16;
/// So many neighbouring threads share their rows, which makes a subgroup's reads few both ways.
constexpr int64_t kRowSharers = 8;
constexpr int64_t kDeepestBlock = 128;
/// The most elements of the operands that a thread holds on their way to shared memory.
constexpr int64_t kMostInFlight = 32;

struct Tiling {
  DType dtype = DType::F32;
  Extents block = {};
  /// How many threads share each extent of the block. Those along the depth add up their patches.
  Extents threads = {};

  int64_t thread_count() const { return threads.rows * threads.columns * threads.depth; }
  /// Both have the depth outermost, so that a thread reads its rows and its columns as vectors.
  FactorLayouts factors() const {
    return {{dtype, block.rows, block.depth, true}, {dtype, block.depth, block.columns, false}};
  }
  BlockLayout partial_sums() const { return {dtype, block.rows, block.columns}; }
  int64_t shared_bytes() const {
    return factors().bytes() + (threads.depth > 1 ? threads.depth * partial_sums().bytes() : 0);
  }
};

Tiling choose_tiling(const compiler::Fusion& fusion, const Target& target) {
  const bool is_double = fusion.operands[0].type.dtype == DType::F64;
  const int64_t row_threads = std::min(kSideThreads, target.workgroup_threads / kSideThreads);
  const int64_t patch = is_double ? kPatchUnit : 2 * kPatchUnit;
  const Extents whole = extents_of(fusion);
  Tiling tiling{arithmetic_dtype(fusion.operands[0].type.dtype)};
  Extents& block = tiling.block;
  Extents& threads = tiling.threads;
  block = choose_block(
      fusion, {kPatchUnit, whole.columns > kPatchUnit ? 2 * kPatchUnit : kPatchUnit, kPatchUnit},
      {row_threads * patch, kSideThreads * patch, kDeepestBlock}, target);
  threads.rows = std::min(block.rows / kPatchUnit, row_threads);
  threads.columns = std::min(block.columns / kPatchUnit, kSideThreads);
  threads.depth =
      std::clamp<int64_t>(row_threads * kSideThreads / tiling.thread_count(), 1, block.depth);
  // Large patches leave fewer registers for what is in flight.
  const bool is_crowded =
      block.rows / threads.rows > kPatchUnit && block.columns / threads.columns > kPatchUnit;
  const int64_t in_flight = is_crowded ? kMostInFlight / 2 : kMostInFlight;
  while (block.depth > std::max(threads.depth, kPatchUnit) &&
         (block.rows + block.columns) * block.depth > in_flight * tiling.thread_count()) {
    block.depth /= 2;
  }
  while (tiling.shared_bytes() > target.shared_bytes) {
    ensure(block.depth > kPatchUnit || threads.depth > 1,
           "a product's blocks fit in shared memory");
    const bool sums_are_larger = tiling.shared_bytes() > 2 * tiling.factors().bytes();
    (sums_are_larger || block.depth == kPatchUnit ? threads.depth : block.depth) /= 2;
    threads.depth = std::min(threads.depth, block.depth);
  }
  return tiling;
}

class WideEmitter {
 public:
  WideEmitter(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        region_(fusion.region),
        tiling_(choose_tiling(fusion, target)),
        blocks_(builder, fusion, tiling_.factors(), tiling_.thread_count(), target),
        lanes_(target.lanes(tiling_.dtype)),
        rows_(tiling_.block.rows / tiling_.threads.rows),
        vectors_(tiling_.block.columns / tiling_.threads.columns / lanes_) {
    const Extents& threads = tiling_.threads;
    const int64_t sharers = std::min(kRowSharers, threads.columns);
    const kernel::Position place = kernel::unflatten(
        blocks_.thread(), Shape{threads.depth, threads.columns / sharers, threads.rows, sharers});
    slice_ = place[0];
    row_thread_ = place[2];
    column_thread_ = (place[1] * sharers) + place[3];
  }

  void emit() {
    for (int64_t i = 0; i < rows_ * vectors_; ++i) {
      sums_.emplace_back(builder_.constant({tiling_.dtype, lanes_}, 0));
    }
    blocks_.for_each_pair([&] { multiply(); });
    if (tiling_.threads.depth > 1) {
      store_through_shared_memory();
    } else if (blocks_.result_lanes() == lanes_ &&
               region_.cost() * rows_ * vectors_ * lanes_ <= kMostRepeatedCost) {
      for_each_sum([&](const Index& row, const Index& column, Expr sum) {
        blocks_.store(row, column, sum);
      });
    } else {
      store_in_a_loop();
    }
  }

 private:
  // Where the patch's row or column number `i` is in the block. Neighbouring threads have
  // neighbouring vectors.
  Index row(const Index& i) const { return spread(i, row_thread_, tiling_.threads.rows); }
  Index column(const Index& i) const { return spread(i, column_thread_, tiling_.threads.columns); }
  Index spread(const Index& i, const Index& thread, int64_t threads) const {
    return ((((i / lanes_) * threads) + thread) * lanes_) + (i % lanes_);
  }

  void multiply() {
    const Index lane = builder_.lanes(lanes_);
    std::vector<Expr> sums;
    for (const Variable& sum : sums_) sums.push_back(sum.get());
    for (int64_t step = 0; step < tiling_.block.depth; step += tiling_.threads.depth) {
      const Index depth = slice_ + step;
      std::vector<Expr> right;
      for (int64_t j = 0; j < vectors_; ++j) {
        right.push_back(blocks_.right().load(depth, column(j * lanes_) + lane));
      }
      Expr left;
      for (int64_t i = 0; i < rows_; ++i) {
        if (i % lanes_ == 0) left = blocks_.left().load(row(i) + lane, depth);
        for (int64_t j = 0; j < vectors_; ++j) {
          Expr& sum = sums[(i * vectors_) + j];
          sum = fma(extract(left, static_cast<int>(i % lanes_)), right[j], sum);
        }
      }
    }
    for (std::size_t i = 0; i < sums.size(); ++i) sums_[i].set(sums[i]);
  }

  void for_each_sum(const std::function<void(const Index& row, const Index& column, Expr)>& visit) {
    for (int64_t i = 0; i < std::ssize(sums_); ++i) {
      visit(row(i / vectors_), column(i % vectors_ * lanes_), sums_[i].get());
    }
  }

  /// Emits the epilogue once, with whatever lanes it takes.
  void store_in_a_loop() {
    const int64_t columns = vectors_ * lanes_;
    const int patch =
        builder_.allocate(kernel::Buffer::Space::Private, tiling_.dtype, rows_ * columns);
    for (int64_t i = 0; i < std::ssize(sums_); ++i) {
      builder_.store(patch, builder_.lanes(lanes_) + (i * lanes_), sums_[i].get());
    }
    const int lanes = blocks_.result_lanes();
    builder_.loop(0, rows_ * columns / lanes, [&](const Index& vector) {
      const Index first = vector * lanes;
      blocks_.store(row(first / columns), column(first % columns),
                    builder_.load(patch, first + builder_.lanes(lanes)));
    });
  }

  void store_through_shared_memory() {
    const SharedBlock partial(builder_, tiling_.partial_sums(), tiling_.threads.depth);
    for_each_sum([&](const Index& row, const Index& column, Expr sum) {
      partial.store(row, column + builder_.lanes(lanes_), sum, slice_);
    });
    builder_.barrier();
    blocks_.store_total(partial, 0, tiling_.threads.depth, blocks_.thread(), 0, 0);
  }

  Builder& builder_;
  const compiler::Region& region_;
  Tiling tiling_;
  ProductBlocks blocks_;
  int lanes_;
  /// Of a patch.
  int64_t rows_;
  int64_t vectors_;
  Index slice_;
  Index row_thread_;
  Index column_thread_;
  std::vector<Variable> sums_;
};

}  // namespace

void emit_wide_product(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  WideEmitter(builder, fusion, target).emit();
}

}  // namespace adjoin::gpu
