// The route of a product through matrix tiles: each subgroup keeps a patch of tiles of sums.
#include <vector>

#include "backends/gpu/product_blocks.hpp"
#include "backends/gpu/threads.hpp"
#include "base/fail.hpp"
#include "kernel/tiles.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Variable;
using Role = kernel::Tile::Role;

/// Tiles along each side of the largest patch.
constexpr int64_t kPatchTiles = 4;
/// The most sums that a thread keeps in registers.
constexpr int64_t kMostSums = 128;
constexpr int64_t kSubgroups = 4;
constexpr int64_t kDeepestBlock = 512;
/// The most that a thread holds of the operands on their way to shared memory.
constexpr int64_t kMostBytesInFlight = 256;

struct Tiling {
  TileShape tile;
  FactorLayouts factors;
  /// How many subgroups share each extent of the block. Those along the depth add up their patches.
  Extents subgroups = {};
  /// Tiles side by side that pass through shared memory together, on their way to the epilogue.
  int64_t strip_tiles = 1;

  int64_t subgroup_count() const { return subgroups.rows * subgroups.columns * subgroups.depth; }
  int64_t patch_rows() const { return factors.left.rows / subgroups.rows; }
  int64_t patch_columns() const { return factors.right.columns / subgroups.columns; }
  int64_t depth() const { return factors.left.columns; }
  BlockLayout strip() const { return sums_layout(tile.rows, strip_tiles * tile.columns); }
  int64_t shared_bytes() const { return factors.bytes() + (subgroup_count() * strip().bytes()); }
};

/// What an element takes of a register: all of it, unless halves can be loaded in pairs.
int64_t bytes_in_flight(const compiler::StridedView& operand) {
  const std::size_t along = operand.strides.size() - (is_column_major(operand) ? 2 : 1);
  const bool is_paired = operand.strides[along] == 1 && operand.type.shape[along] % 2 == 0;
  return size_bytes(is_paired ? operand.type.dtype : DType::F32);
}

/// The factors keep the order that they have in memory, since tiles load either way.
Tiling tiling_of(const compiler::Fusion& fusion, DType dtype, Extents block, const Target& target) {
  Tiling tiling{target.tile(dtype),
                {{dtype, block.rows, block.depth, is_column_major(fusion.operands[0])},
                 {dtype, block.depth, block.columns, is_column_major(fusion.operands[1])}}};
  const TileShape tile = tiling.tile;
  const int64_t wanted =
      std::min<int64_t>(kSubgroups, target.workgroup_threads / target.subgroup_threads);
  // A patch of 2 by 2 tiles loads one tile for each that it multiplies, and a smaller one more. So
  // from there on, subgroups split the depth.
  while (tiling.subgroup_count() < wanted) {
    const int64_t down = tiling.patch_rows() / tile.rows;
    const int64_t across = tiling.patch_columns() / tile.columns;
    if (std::max(down, across) > 2) {
      (down > across ? tiling.subgroups.rows : tiling.subgroups.columns) *= 2;
    } else if (tiling.subgroups.depth * tile.depth < block.depth) {
      tiling.subgroups.depth *= 2;
    } else {
      break;
    }
  }
  tiling.strip_tiles = tiling.patch_columns() / tile.columns;
  while (tiling.strip_tiles > 1 && tiling.shared_bytes() > target.shared_bytes) {
    tiling.strip_tiles /= 2;
  }
  return tiling;
}

Tiling choose_tiling(const compiler::Fusion& fusion, DType dtype, const Target& target) {
  const TileShape tile = target.tile(dtype);
  ensure(tile.exists() && fusion.operands[0].type.dtype != DType::F64,
         "a product takes tiles only where they exist");
  Extents block = choose_block(
      fusion, {tile.rows, tile.columns, tile.depth},
      {2 * kPatchTiles * tile.rows, 2 * kPatchTiles * tile.columns, kDeepestBlock}, target);
  while (true) {
    const Tiling tiling = tiling_of(fusion, dtype, block, target);
    const int64_t threads = tiling.subgroup_count() * target.subgroup_threads;
    const bool has_registers =
        tiling.patch_rows() * tiling.patch_columns() <= kMostSums * target.subgroup_threads;
    const bool is_shallow = block.depth == tile.depth;
    const int64_t step_bytes = (block.rows * bytes_in_flight(fusion.operands[0])) +
                               (block.columns * bytes_in_flight(fusion.operands[1]));
    const bool can_stage = is_shallow || step_bytes * block.depth <= kMostBytesInFlight * threads;
    if (has_registers && can_stage && tiling.shared_bytes() <= target.shared_bytes) {
      return tiling;
    }
    if (has_registers && !is_shallow) {
      block.depth /= 2;
    } else {
      ensure(block.rows > tile.rows || block.columns > tile.columns, "one tile fits the target");
      (block.rows / tile.rows > block.columns / tile.columns ? block.rows : block.columns) /= 2;
    }
  }
}

class TileEmitter {
 public:
  TileEmitter(Builder& builder, const compiler::Fusion& fusion, DType factors, const Target& target)
      : builder_(builder),
        tiling_(choose_tiling(fusion, factors, target)),
        tile_(tiling_.tile),
        blocks_(builder, fusion, tiling_.factors,
                tiling_.subgroup_count() * target.subgroup_threads, target),
        down_(tiling_.patch_rows() / tile_.rows),
        across_(tiling_.patch_columns() / tile_.columns),
        subgroup_(blocks_.thread() / target.subgroup_threads),
        member_(blocks_.thread() % (tiling_.subgroups.depth * target.subgroup_threads)) {
    const Extents& subgroups = tiling_.subgroups;
    const kernel::Position place =
        kernel::unflatten(subgroup_, Shape{subgroups.rows, subgroups.columns, subgroups.depth});
    first_row_ = place[0] * tiling_.patch_rows();
    first_column_ = place[1] * tiling_.patch_columns();
    slice_ = place[2];
  }

  void emit() {
    for (int64_t i = 0; i < down_ * across_; ++i) sums_.emplace_back(zero_tile(builder_, tile_));
    blocks_.for_each_pair([&] { multiply(); });
    store();
  }

 private:
  void multiply() {
    for (int64_t step = 0; step < tiling_.depth() / tile_.depth; step += tiling_.subgroups.depth) {
      const Index depth = (slice_ + step) * tile_.depth;
      std::vector<Expr> right;
      for (int64_t j = 0; j < across_; ++j) {
        right.push_back(blocks_.right().load_tile(Role::Right, tile_, depth,
                                                  first_column_ + (j * tile_.columns)));
      }
      for (int64_t i = 0; i < down_; ++i) {
        const Expr left =
            blocks_.left().load_tile(Role::Left, tile_, first_row_ + (i * tile_.rows), depth);
        for (int64_t j = 0; j < across_; ++j) {
          const Variable& sum = sums_[(i * across_) + j];
          sum.set(kernel::multiply_tiles(left, right[j], sum.get()));
        }
      }
    }
  }

  /// For the subgroups that share a patch.
  void wait() {
    tiling_.subgroups.depth > 1 ? builder_.barrier() : kernel::subgroup_barrier(builder_);
  }

  /// Only shared memory tells which element of a tile is where. The strips take turns there in a
  /// loop, so that the epilogue is emitted once.
  void store() {
    const SharedBlock strips(builder_, tiling_.strip(), tiling_.subgroup_count());
    const int64_t tiles = tiling_.strip_tiles;
    const int64_t count = std::ssize(sums_) / tiles;
    builder_.loop(0, count, [&](const Index& strip) {
      for (int64_t each = 0; each < count; ++each) {
        builder_.when(builder_.inside(strip - each, 1), [&] {
          for (int64_t j = 0; j < tiles; ++j) {
            strips.store_tile(0, j * tile_.columns, sums_[(each * tiles) + j].get(), subgroup_);
          }
        });
      }
      wait();
      const Index first_tile = strip * tiles;
      blocks_.store_total(strips, subgroup_ - slice_, tiling_.subgroups.depth, member_,
                          first_row_ + (first_tile / across_ * tile_.rows),
                          first_column_ + (first_tile % across_ * tile_.columns));
      if (count > 1) wait();
    });
  }

  Builder& builder_;
  Tiling tiling_;
  TileShape tile_;
  ProductBlocks blocks_;
  /// Tiles along each side of a patch.
  int64_t down_;
  int64_t across_;
  Index subgroup_;
  /// This thread's number among those that share its patch.
  Index member_;
  Index first_row_;
  Index first_column_;
  Index slice_;
  std::vector<Variable> sums_;
};

}  // namespace

void emit_tile_product(Builder& builder, const compiler::Fusion& fusion, DType factors,
                       const Target& target) {
  TileEmitter(builder, fusion, factors, target).emit();
}

}  // namespace adjoin::gpu
