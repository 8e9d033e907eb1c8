#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cpu/schedules/product.hpp"
#include "backends/cpu/schedules/square.hpp"
#include "backends/cpu/schedules/strip.hpp"
#include "backends/cpu/schedules/tile.hpp"

namespace adjoin::cpu {
namespace {

using compiler::StridedView;

/// The depth of a chunk, unless the whole depth is one.
constexpr int64_t kUsualChunk = 256;
/// Fewer rows wait for the right operand, which a shallow and wide block reads in longer runs.
constexpr int64_t kFewestRowsForDeepChunk = 96;
constexpr int64_t kMostPanelsPerBlock = 16;
constexpr int64_t kMostTilesPerBand = 192;
/// Of a band whose sums wait in the strip for the next chunk.
constexpr int64_t kMostTilesPerStrip = 48;
/// The processor foresees a longer run of loads by itself.
constexpr int64_t kLongestFetchedBytes = 2048;

/// Whether a matrix lies by columns.
bool is_turned(const StridedView& view) {
  return view.strides.back() != 1 && view.strides.end()[-2] == 1;
}

/// A task multiplies a band of row tiles by a block of columns, a chunk of the depth at a time. It
/// copies the block's chunk into panels in scratch memory, where it stays in the second-level cache
/// while the band passes. Meanwhile what the next chunk or task will copy is fetched.
///
/// Up to `kLongestRun` deep, a sum runs on through the chunks, so it has the bits that packed
/// panels give. Deeper, each chunk is summed from zero.
class StagedProduct {
 public:
  StagedProduct(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        region_(fusion.region),
        left_(fusion.operands[0]),
        right_(fusion.operands[1]),
        dynamic_(builder, region_),
        grid_(dynamic_.extents(region_.row_axis() - 1)),
        rows_(dynamic_.extent(region_.row_axis() - 1)),
        columns_(region_.extents.back()),
        depth_(left_.type.shape.back()),
        chunk_(choose_chunk()),
        lanes_(tile_lanes(columns_, dtype(), target)),
        tiles_(rows_, target) {
    choose_blocks(target);
    strip_.emplace(builder, region_, dtype(), lanes_, block_panels_, widest_block_,
                   (chunks() > 1 ? kMostTilesPerStrip : 1) * tiles_.most_rows());
    const auto scratch = [&](int64_t elements) {
      return builder.allocate(kernel::Buffer::Space::Private, dtype(), elements);
    };
    block_ = scratch(widest_block_ * panel_pitch());
    if (left_.strides.back() != 1 && panels() > 1) tile_ = scratch(chunk_ * tiles_.most_rows());
  }

  void emit() {
    const Extent items = product_of(grid_);
    const Extent products = Extent(element_count(region_.extents) * depth_) / items;
    const Extent per_task = Extent(kFewestProductsPerTask) / greater_of(products, 1);
    parallel_loop(builder_, items, per_task, [&](const Index& item) {
      builder_.loop(0, chunks(), [&](const Index& chunk) {
        const Stage stage = stage_at(item, chunk);
        const Index next_item = builder_.min(item + ((chunk + 1) / chunks()), (items - 1).index());
        copy_block(stage);
        run_band(stage, stage_at(next_item, (chunk + 1) % chunks()));
      });
    });
  }

 private:
  /// One chunk of a task.
  struct Stage {
    Position batch;
    Index first_tile;
    Index end_tile;
    Index block;
    Index first_column;
    Index chunk;
    Index first_depth;
    Index depths;
  };

  DType dtype() const { return left_.type.dtype; }
  int64_t line() const { return kCacheLineBytes / size_bytes(dtype()); }
  int64_t chunks() const { return divide_up(depth_, chunk_); }
  int64_t panels() const { return divide_up(columns_, lanes_); }
  /// A row more than the chunk, so that panels do not compete for the same cache lines.
  int64_t panel_pitch() const { return (chunk_ + 1) * lanes_; }

  int64_t choose_chunk() const {
    const bool is_tall =
        rows_.least() >= (rows_.is_dynamic() ? Extent::kLeastLarge : kFewestRowsForDeepChunk);
    if (is_tall && depth_ <= kLongestRun && !is_turned(left_)) return depth_;
    const int64_t even = divide_up(depth_, divide_up(depth_, kUsualChunk));
    return std::min(depth_, round_up(even, kSquareSide));
  }

  /// Each band copies the right operand again, and each block reads the left one again, which
  /// costs less unless it too is copied.
  void choose_blocks(const Target& target) {
    const int64_t panel_bytes = chunk_ * lanes_ * size_bytes(dtype());
    const int64_t most =
        std::clamp<int64_t>(target.cache_bytes / 4 / panel_bytes, 1, kMostPanelsPerBlock);
    const int64_t widest = divide_up(panels(), divide_up(panels(), most));
    const Extent matrices = product_of(grid_);
    const int64_t rows_per_column = left_.strides.back() == 1 ? 8 : 1;
    int64_t block_panels = widest;
    int64_t bands =
        divide_up(tiles_.count(), chunks() > 1 ? kMostTilesPerStrip : kMostTilesPerBand);
    while (matrices.value() * bands * divide_up(panels(), block_panels) < kEnoughProductTasks) {
      const bool can_cut_bands = 2 * bands <= tiles_.count();
      const bool is_wide = block_panels * lanes_ * rows_per_column > rows_.value() / bands;
      if (block_panels > 1 && (is_wide || !can_cut_bands)) {
        block_panels = divide_up(block_panels, 2);
      } else if (can_cut_bands) {
        bands *= 2;
      } else {
        break;
      }
    }
    block_panels_ = Extent::derived(block_panels, {matrices, rows_});
    bands_ = Extent::derived(bands, {matrices, rows_});
    widest_block_ = block_panels_.is_dynamic() ? widest : block_panels;
    grid_.push_back(bands_);
    grid_.push_back(divide_up(Extent(panels()), block_panels_));
  }

  Stage stage_at(const Index& item, const Index& chunk) const {
    const Position place = kernel::unflatten(item, grid_);
    const Index& band = place.end()[-2];
    const Index first_depth = chunk * chunk_;
    return {.batch = {place.begin(), place.end() - 2},
            .first_tile = band * tiles_.extent() / bands_,
            .end_tile = (band + 1) * tiles_.extent() / bands_,
            .block = place.back(),
            .first_column = place.back() * block_panels_ * lanes_,
            .chunk = chunk,
            .first_depth = first_depth,
            .depths = builder_.min(Index(depth_) - first_depth, chunk_)};
  }

  /// How many of the first `count` panels are in the stage's block.
  Index panels_in(const Stage& stage, int64_t count) const {
    return builder_.min(block_panels_.index(), Index(count) - (stage.block * block_panels_));
  }

  Index left_at(const Stage& stage, const Index& row, const Index& depth) const {
    return dynamic_.at(left_, within(stage.batch, {row, stage.first_depth + depth}));
  }
  Index right_at(const Stage& stage, const Index& depth, const Index& column) const {
    return dynamic_.at(right_, within(stage.batch, {stage.first_depth + depth, column}));
  }
  Index block_slot(const Index& depth, const Index& panel, int lanes) const {
    return (panel * panel_pitch()) + (depth * lanes_) + builder_.lanes(lanes);
  }

  void copy_block(const Stage& stage) {
    const int side = std::min(kSquareSide, lanes_);
    const Index turned = is_turned(right_) ? stage.depths / side * side : 0;
    if (is_turned(right_) && chunk_ >= side) turn_block(stage, side);
    if (is_turned(right_) && depth_ % side == 0) return;
    builder_.loop(turned, stage.depths, [&](const Index& depth) {
      const auto copy = [&](const Index& panel, const Index& column, int lanes) {
        const Index from = right_at(stage, depth, column + builder_.lanes(lanes));
        builder_.store(block_, block_slot(depth, panel, lanes), builder_.load(right_.buffer, from));
      };
      builder_.loop(0, panels_in(stage, columns_ / lanes_), [&](const Index& panel) {
        copy(panel, stage.first_column + (panel * lanes_), lanes_);
      });
      if (const int rest = static_cast<int>(columns_ % lanes_); rest > 0) {
        when_equal(builder_, stage.block, grid_.back() - 1, [&] {
          const Index panel = (Extent(panels() - 1) % block_panels_).index();
          // What was there before might be subnormal, and so slow to multiply.
          builder_.store(block_, block_slot(depth, panel, lanes_), zeros());
          copy(panel, columns_ - rest, rest);
        });
      }
    });
  }

  /// Copies whole squares of a block that lies by columns. The last column pads the last panel.
  void turn_block(const Stage& stage, int side) {
    const int per_panel = lanes_ / side;
    builder_.loop(0, panels_in(stage, panels()) * per_panel, [&](const Index& part) {
      builder_.loop(0, stage.depths / side, [&](const Index& square) {
        const Index depth = square * side;
        std::vector<Expr> vectors;
        for (int i = 0; i < side; ++i) {
          Index column = stage.first_column + (part * side) + i;
          if (columns_ % lanes_ != 0) column = builder_.min(column, columns_ - 1);
          vectors.push_back(
              builder_.load(right_.buffer, right_at(stage, depth + builder_.lanes(side), column)));
        }
        turn_square(vectors);
        for (int i = 0; i < side; ++i) {
          const Index slot = block_slot(depth + i, part / per_panel, side);
          builder_.store(block_, slot + (part % per_panel * side), vectors[i]);
        }
      });
    });
  }

  Expr zeros() const { return builder_.constant({dtype(), lanes_}, 0); }

  /// A tile of rows, in its turn.
  struct Tile {
    const Stage& stage;
    const Stage& next;
    Index first_row;
    /// Its number in the band.
    Index visit;
    /// The row of the strip that has its first row's sums.
    Index strip_row;
    /// Where in the left operand the rows start that it fetches.
    Index fetched;
  };

  void run_band(const Stage& stage, const Stage& next) {
    builder_.loop(stage.first_tile, stage.end_tile, [&](const Index& number) {
      const Index first_row = tiles_.start(builder_, number);
      const Index end_row = tiles_.start(builder_, number + 1);
      const Index visit = number - stage.first_tile;
      const Index strip_row = chunks() > 1 ? visit * tiles_.most_rows() : 0;
      const Tile tile{stage, next, first_row, visit, strip_row, rows_after(number, stage, next)};
      builder_.loop(0, panels_in(stage, panels()), [&](const Index& panel) {
        when_equal(builder_, stage.chunk, chunks() - 1,
                   [&] { strip_->prefetch(stage.batch, first_row, end_row, stage.block, panel); });
        tiles_.with_height(builder_, number, [&](int height) {
          // A turned tile is copied while the first panel is multiplied, which hides the wait.
          const int64_t in_place = tile_ ? 1 : widest_block_;
          builder_.when(builder_.inside(panel, in_place),
                        [&] { multiply(tile, height, panel, true); });
          if (!tile_) return;
          builder_.when(builder_.inside(panel - 1, widest_block_),
                        [&] { multiply(tile, height, panel, false); });
        });
      });
      when_equal(builder_, stage.chunk, chunks() - 1,
                 [&] { strip_->finish(stage.batch, first_row, end_row, stage.block, strip_row); });
    });
  }

  /// The offset in the left operand of what is read after tile `number`.
  Index rows_after(const Index& number, const Stage& stage, const Stage& next) const {
    // A turned tile shares its cache lines with those beside it.
    const Index row = tiles_.start(builder_, number + 1) + (is_turned(left_) ? line() : 0);
    const Index ahead = left_at(stage, row, 0);
    const Index wrapped = left_at(next, tiles_.start(builder_, next.first_tile), 0);
    const Expr is_last = equal(builder_.value(number + 1), builder_.value(stage.end_tile));
    return builder_.index(select(is_last, builder_.value(wrapped), builder_.value(ahead)),
                          {std::min(ahead.range().low, wrapped.range().low),
                           std::max(ahead.range().high, wrapped.range().high)});
  }

  /// Fetches the share of round `round`, out of about `rounds`, of a part of a matrix.
  void prefetch_share(const StridedView& view, const Index& start, int64_t rows, int64_t columns,
                      const Index& round, int64_t rounds) {
    const int64_t run_lines = divide_up(is_turned(view) ? rows : columns, line());
    const int64_t lines = (is_turned(view) ? columns : rows) * run_lines;
    const int64_t at_once = std::min<int64_t>(divide_up(lines, rounds), kTileUnroll);
    const Index first = round / std::max<int64_t>(rounds / lines, 1) * at_once;
    for (int64_t i = 0; i < at_once; ++i) {
      Position run(view.strides.size());
      run.end()[is_turned(view) ? -1 : -2] = (first + i) / run_lines;
      const Index offset = dynamic_.at(view, run) - dynamic_.at(view, Position(run.size()));
      builder_.prefetch(view.buffer, start + offset + ((first + i) % run_lines * line()));
    }
  }

  /// A tile fetches the next one's rows, and its share of the next stage's block.
  void prefetch_operands(const Tile& tile, const Index& panel, const Index& depth) {
    const int64_t panel_rounds = divide_up(chunk_, kTileUnroll);
    const int64_t tile_rounds = panel_rounds * widest_block_;
    const Index round = (panel * panel_rounds) + (depth / kTileUnroll);
    if (chunk_ * size_bytes(dtype()) <= kLongestFetchedBytes) {
      prefetch_share(left_, tile.fetched, tiles_.most_rows(), chunk_, round, tile_rounds);
    }
    // Code for dynamic extents must not depend on them, so it goes by what is usual.
    const int64_t usual_tiles = rows_.least() < Extent::kLeastLarge ? 1 : 16;
    const int64_t band_tiles = bands_.is_dynamic() ? usual_tiles : tiles_.count() / bands_.value();
    prefetch_share(right_, right_at(tile.next, 0, tile.next.first_column), chunk_,
                   widest_block_ * lanes_, (tile.visit * tile_rounds) + round,
                   band_tiles * tile_rounds);
  }

  /// The left operand at a row of the tile. Reading the first row in place fills `tile_`.
  Expr load_left(const Tile& tile, int height, int row, const Index& depth, bool is_in_place) {
    const auto load = [&](const Index& rows) {
      return builder_.load(left_.buffer, left_at(tile.stage, tile.first_row + rows, depth));
    };
    const Index slot = depth * tiles_.most_rows();
    if (!is_in_place) return builder_.load(*tile_, slot + row);
    if (tile_ && row == 0) {
      builder_.store(*tile_, slot + builder_.lanes(height), load(builder_.lanes(height)));
    }
    return load(row);
  }

  void multiply(const Tile& tile, int height, const Index& panel, bool is_in_place) {
    const auto waiting = [&](int row) { return strip_->load(tile.strip_row + row, panel); };
    const auto leave = [&](int row, Expr sum) { strip_->store(tile.strip_row + row, panel, sum); };
    std::vector<Expr> sums(height, zeros());
    when_equal(builder_, tile.stage.chunk, 0, [&] {
      for (int row = 0; row < height && chunks() > 1; ++row) leave(row, zeros());
    });
    const bool runs_on = chunks() > 1 && depth_ <= kLongestRun;
    for (int row = 0; row < height && runs_on; ++row) sums[row] = waiting(row);
    const TileOperands operands{
        [&](int row, const Index& depth) {
          return load_left(tile, height, row, depth, is_in_place);
        },
        [&](const Index& depth) { return builder_.load(block_, block_slot(depth, panel, lanes_)); },
        [&](const Index& depth) { prefetch_operands(tile, panel, depth); }};
    sums = multiply_tile(builder_, sums, tile.stage.depths, operands);
    for (int row = 0; row < height; ++row) {
      leave(row, depth_ > kLongestRun ? waiting(row) + sums[row] : sums[row]);
    }
  }

  Builder& builder_;
  const Region& region_;
  const StridedView& left_;
  const StridedView& right_;
  DynamicIndices dynamic_;
  /// The batch's axes, the bands and the blocks.
  std::vector<Extent> grid_;
  Extent rows_;
  int64_t columns_;
  int64_t depth_;
  int64_t chunk_;
  int lanes_;
  RowTiles tiles_;
  Extent block_panels_ = 1;
  /// The panels that scratch memory has room for.
  int64_t widest_block_ = 1;
  Extent bands_ = 1;
  /// One row of tiles across a block; with several chunks, the band.
  std::optional<Strip> strip_;
  /// Scratch for a chunk of the block, and of a tile's rows unless they can be read where they lie.
  int block_ = 0;
  std::optional<int> tile_;
};

}  // namespace

void schedule_staged_product(Builder& builder, const compiler::Fusion& fusion,
                             const Target& target) {
  StagedProduct(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
