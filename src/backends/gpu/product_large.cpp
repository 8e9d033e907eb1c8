#include "backends/gpu/product_large.hpp"

#include <algorithm>
#include <vector>

#include "backends/gpu/product_blocks.hpp"
#include "backends/gpu/product_thin.hpp"
#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "base/dtype_info.hpp"
#include "ops/primitives.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Fusion;
using compiler::Term;
using kernel::BlockProduct;
using kernel::Index;
using kernel::Matrices;

constexpr int64_t kUnit = BlockProduct::kUnit;
/// Up to this many multiplications for each processor, a product is bound by latency.
constexpr int64_t kMostLatentWork = int64_t{1} << 20;
/// What a workgroup needs of shared memory besides its blocks.
constexpr int64_t kSpareSharedBytes = 2 << 10;
/// Those of a resident workgroup that run the epilogue.
constexpr int64_t kResidentThreads = 256;
constexpr int64_t kFewestStages = 3;
constexpr int64_t kMostStages = 6;
/// Of a processor: the wait for a block's first factors, the sums that pass into shared memory and
/// out again in a cycle, and the instructions for single elements that it starts in one.
constexpr int64_t kLatencyCycles = 2500;
constexpr int64_t kSumsPerCycle = 16;
constexpr int64_t kLanesPerCycle = 128;
constexpr int64_t kCostOfStore = 4;
/// Bounds on a product whose epilogue has whole rows.
constexpr int64_t kLongestRow = 2 * BlockProduct::kMostColumns;
constexpr int64_t kDeepestWithRows = 2048;
/// What a thread can hold of sums and of the epilogue's operands, while it multiplies.
constexpr int64_t kMostHeldBytes = 912;

std::optional<Matrices> aligned_matrices(const compiler::StridedView& view) {
  constexpr int64_t kAlignment = 8;
  constexpr int64_t kLargestExtent = int64_t{1} << 30;
  const std::optional<Matrices> matrices = as_matrices(view);
  if (!matrices ||
      (matrices->offset | matrices->pitch | matrices->batch_stride) % kAlignment != 0 ||
      std::max(matrices->lines, matrices->batch) > kLargestExtent) {
    return std::nullopt;
  }
  return matrices;
}

/// Whether the epilogue writes along the result's columns, which is better done in a kernel apart.
bool transposes(const compiler::Region& region) {
  return std::ranges::any_of(region.stores, [&](const compiler::Store& store) {
    return std::abs(store.index.stride(region.row_axis()).value_or(1)) > 1;
  });
}

int64_t blocks_of(const BlockProduct& product, const Extents& whole) {
  return product.left.batch * divide_up(whole.rows, product.rows) *
         divide_up(whole.columns, product.columns);
}

/// The product with such blocks, and as many stages as fit. If a processor has several blocks and
/// room for both, its sums and its next factors are kept apart.
BlockProduct with_blocks(BlockProduct product, int64_t rows, int64_t columns, const Fusion& fusion,
                         const Target& target) {
  product.rows = rows;
  product.columns = columns;
  product.pitch = sums_layout(rows, columns).pitch();
  const int64_t room = target.block_product_bytes - kSpareSharedBytes;
  const int64_t beside_sums = (room - product.sums_bytes()) / product.stage_bytes();
  const bool is_resident = !fusion.region.has_row && beside_sums >= kFewestStages &&
                           blocks_of(product, extents_of(fusion)) > target.processors;
  product.resident_workgroups = is_resident ? target.processors : 0;
  const int64_t steps = std::max<int64_t>(divide_up(product.depth(), kUnit), 2);
  product.stages = std::min(
      is_resident ? beside_sums : std::min(room / product.stage_bytes(), steps), kMostStages);
  return product;
}

/// Roughly. Shared memory bounds the multiplication: it moves a line of a step in each cycle.
int64_t cycles_of(const BlockProduct& product, const Fusion& fusion, const Target& target) {
  const Extents whole = extents_of(fusion);
  const int64_t written_lines = product.rows + product.columns;
  const int64_t read_lines = product.rows / kUnit * (kUnit + product.columns);
  const int64_t elements = product.rows * product.columns;
  const int64_t multiplication =
      (divide_up(whole.depth, kUnit) * (written_lines + read_lines)) + (elements / kSumsPerCycle);
  const int64_t epilogue = elements * (fusion.region.cost() + kCostOfStore) / kLanesPerCycle;
  const int64_t turns = divide_up(blocks_of(product, whole), target.processors);
  const int64_t alone = kLatencyCycles + multiplication + epilogue;
  return alone + ((turns - 1) *
                  (product.resident_workgroups > 0 ? std::max(multiplication, epilogue) : alone));
}

BlockProduct with_quickest_blocks(const BlockProduct& product, const Fusion& fusion,
                                  const Target& target) {
  std::vector<BlockProduct> choices;
  for (const auto& [down, across] : {std::pair(1, 1), {1, 2}, {2, 1}, {2, 2}, {2, 3}, {2, 4}}) {
    choices.push_back(with_blocks(product, down * kUnit, across * kUnit, fusion, target));
  }
  return std::ranges::min(
      choices, {}, [&](const BlockProduct& each) { return cycles_of(each, fusion, target); });
}

/// A block of whole rows has a poor shape and hides none of its epilogue. That is worth a kernel
/// saved only if the depth is modest and hardly a processor is left idle.
std::optional<BlockProduct> with_whole_rows(const BlockProduct& product, const Fusion& fusion,
                                            const Target& target) {
  const Extents whole = extents_of(fusion);
  const int64_t blocks = divide_up(whole.rows, kUnit);
  if (whole.columns > kLongestRow || whole.depth > kDeepestWithRows ||
      8 * blocks < 7 * round_up(blocks, target.processors)) {
    return std::nullopt;
  }
  const int64_t teams = divide_up(whole.columns, BlockProduct::kMostColumns);
  return with_blocks(product, kUnit, round_up(whole.columns, teams * kUnit), fusion, target);
}

/// Each thread keeps to its columns, so what depends on those alone is loaded once, and early.
void emit_elements_after(kernel::Builder& builder, const Fusion& fusion, const ResultBlock& block,
                         const SharedBlock& sums, const std::function<void()>& multiply) {
  const int lanes = block.result_lanes();
  const int64_t strips = sums.layout().columns / kUnit;
  const int64_t rows_at_once = (block.thread().range().high + 1) / (kUnit / lanes);
  const Index first_row = block.thread() / (kUnit / lanes);
  const Index first_column = block.thread() % (kUnit / lanes) * lanes;
  const auto store = [&](const Index& step, const Index& strip) {
    const Index row = first_row + (step * rows_at_once);
    const Index column = first_column + (strip * kUnit);
    block.store(row, column, sums.load(row, column + builder.lanes(lanes)));
  };
  const int64_t steps = sums.layout().rows / rows_at_once;
  const int64_t step_cost = (fusion.region.cost() + kCostOfStore) * lanes * strips;
  if (step_cost > kMostRepeatedCost) {
    multiply();
    builder.loop(0, steps * strips, [&](const Index& i) { store(i / strips, i % strips); });
    return;
  }
  for (int64_t i = 0; i < strips; ++i) block.start_column_loads(first_column + (i * kUnit));
  multiply();
  const int unrolled = lanes_dividing(steps, 2 * step_cost > kMostRepeatedCost ? 1 : 2);
  builder.loop(0, steps / unrolled, [&](const Index& round) {
    for (int64_t i = 0; i < unrolled * strips; ++i)
      store((round * unrolled) + (i / strips), i % strips);
  });
}

}  // namespace

bool is_large_product(const Fusion& product, const Target& target) {
  return element_count(product.region.extents) >
         kMostLatentWork * target.processors / extents_of(product).depth;
}

std::optional<BlockProduct> as_block_product(const Fusion& fusion, const Target& target) {
  if (target.block_product_bytes == 0 || fusion.anchor != &ops::kDot) return std::nullopt;
  const DType dtype = fusion.operands[0].type.dtype;
  const Extents whole = extents_of(fusion);
  const std::optional<Matrices> left = aligned_matrices(fusion.operands[0]);
  const std::optional<Matrices> right = aligned_matrices(fusion.operands[1]);
  if (!is_half(dtype) || fusion.operands[1].type.dtype != dtype || !left || !right ||
      whole.depth > kDeepestUnsplit || !is_large_product(fusion, target) ||
      transposes(fusion.region) || as_thin_product(fusion, target)) {
    return std::nullopt;
  }

  if (fusion.region.has_row) return with_whole_rows({*left, *right}, fusion, target);
  const BlockProduct product = with_quickest_blocks({*left, *right}, fusion, target);
  if (2 * blocks_of(product, whole) < target.processors) return std::nullopt;
  return product;
}

kernel::Kernel finish_block_product(kernel::Builder& builder, const Fusion& fusion,
                                    const Target& target) {
  const BlockProduct product = as_block_product(fusion, target).value();
  const int64_t threads =
      product.resident_workgroups > 0 ? kResidentThreads : product.multiplying_threads();
  const ResultBlock block(builder, fusion, product.rows, product.columns, threads, target);
  const SharedBlock sums(builder, sums_layout(product.rows, product.columns));
  const auto multiply = [&] {
    const Shape& left = fusion.operands[0].type.shape;
    const Index matrix = kernel::flatten(block.batch(), std::span(left).first(left.size() - 2));
    builder.emit({.opcode = kernel::Opcode::MultiplyBlocks,
                  .operands = {builder.value(matrix).id(), builder.value(block.first_row()).id(),
                               builder.value(block.first_column()).id()},
                  .buffer = sums.buffer()});
  };

  if (fusion.region.has_row) {
    compiler::Region region = fusion.region;
    const kernel::Position place = kernel::variables_over(region.extents);
    for (Term& term : region.terms) {
      if (term.kind != Term::Kind::Anchor) continue;
      term = {.kind = Term::Kind::Load,
              .dtype = term.dtype,
              .index = (place[0] % product.rows * product.pitch) + place[1],
              .number = sums.buffer()};
    }
    const int64_t sum_bytes = product.rows * product.columns * size_bytes(DType::F32) / threads;
    emit_rows_after(builder, region, block.first_row(), product.rows, block.thread(), multiply,
                    kMostHeldBytes - sum_bytes, target);
  } else {
    emit_elements_after(builder, fusion, block, sums, multiply);
  }
  kernel::Kernel kernel = builder.finish();
  kernel.block_product = std::make_shared<const BlockProduct>(product);
  return kernel;
}

}  // namespace adjoin::gpu
