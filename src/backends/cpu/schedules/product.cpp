#include "backends/cpu/schedules/product.hpp"

#include <algorithm>
#include <optional>

#include "backends/cpu/schedules/nested_matrix.hpp"
#include "backends/cpu/schedules/strip.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/elementwise.hpp"
#include "ops/halves.hpp"

namespace adjoin::cpu {
namespace {

constexpr int64_t kMostTilesPerBand = 24;
constexpr int64_t kMostPanelsPerBlock = 4;
constexpr int64_t kMostPanelsPerWidenedTile = 16;
/// Widening a block of halves once costs less than widening it in registers for this many tiles.
constexpr int64_t kFewestTilesToWiden = 8;

/// A task multiplies a band of row tiles by a block of panels. The block stays in the second-level
/// cache while the band passes, and meanwhile the next task's block is fetched.
///
/// Halves are multiplied in pairs if the processor can. Otherwise the left operand is widened a
/// tile at a time into scratch memory, and the right one in registers. Where that would
/// hold up the multipliers, a long band widens its block into scratch memory too.
class Product {
 public:
  Product(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        region_(fusion.region),
        left_(fusion.operands[0]),
        right_(fusion.operands[1]),
        dynamic_(builder, region_),
        batch_(dynamic_.extents(region_.row_axis() - 1)),
        rows_(dynamic_.extent(region_.row_axis() - 1)),
        matrix_(left_,
                fusion.anchor == &kWindowedDot ? fusion.attributes.integer("depth_axes") : 1),
        depth_(matrix_.depth()),
        panels_(right_.type.shape.end()[-3]),
        group_(fusion.attributes.integer("group")),
        lanes_(static_cast<int>(right_.type.shape.back() / group_)),
        takes_pairs_(group_ == 2 && is_half(left_.type.dtype) && is_half(right_.type.dtype)),
        tiles_(rows_, target),
        run_stretches_(
            std::clamp<int64_t>(kLongestRun / matrix_.stretch_length(), 1, matrix_.stretches())),
        pieces_(divide_up(matrix_.stretch_length(), kLongestRun)) {
    bool widens_block = is_half(right_.type.dtype) && !takes_pairs_ &&
                        !target.widens_beside_products && depth_ <= kDeepestWidened;
    if (widens_block) choose_blocks(true, target);
    widens_block = widens_block && (tiles_.extent() / bands_).value() >= kFewestTilesToWiden;
    if (!widens_block) choose_blocks(false, target);
    const auto scratch = [&](int64_t elements) {
      return builder.allocate(kernel::Buffer::Space::Private, dtype(), elements);
    };
    passes_ = takes_passes(widens_block) ? runs() : 1;
    strip_.emplace(builder, region_, dtype(), lanes_, block_panels_, widest_block_,
                   (passes_ > 1 ? kMostTilesPerBand : 1) * tiles_.most_rows());
    if (widens_block) wide_block_ = scratch(widest_block_ * depth_ * lanes_);
    if (widens_tiles()) wide_tile_ = scratch(tiles_.most_rows() * wide_pitch());
  }

  void emit() {
    std::vector<Extent> grid = batch_;
    grid.push_back(bands_);
    grid.push_back(blocks());
    const Extent items = product_of(grid);
    const Extent products = Extent(element_count(region_.extents) * depth_) / items;
    const Extent per_task = Extent(kFewestProductsPerTask) / greater_of(products, 1);
    parallel_loop(builder_, items, per_task, [&](const Index& item) {
      Position batch = kernel::unflatten(item, grid);
      const Index block = batch.back();
      const Index band = batch.end()[-2];
      batch.resize(batch_.size());
      widen_block(batch, block);
      builder_.loop(0, passes_, [&](const Index& pass) { run_pass(batch, band, block, pass); });
    });
  }

 private:
  DType dtype() const { return ops::working_dtype(left_.type.dtype); }
  bool widens_tiles() const { return is_half(left_.type.dtype) && !takes_pairs_; }
  /// A line more than the depth, so that rows do not compete for the same cache lines.
  int64_t wide_pitch() const {
    const int64_t line = kCacheLineBytes / size_bytes(dtype());
    return round_up(depth_, line) + line;
  }
  Extent blocks() const { return divide_up(Extent(panels_), block_panels_); }

  int64_t runs() const { return divide_up(matrix_.stretches(), run_stretches_) * pieces_; }
  int64_t run_depth() const {
    return run_stretches_ * std::min(matrix_.stretch_length(), kLongestRun);
  }
  /// Whether the band passes the block once for each run, so that only a run's part of the block
  /// need fit the cache. What is widened is widened whole.
  bool takes_passes(bool widens_block) const { return !widens_block && !widens_tiles(); }

  /// Whether the left operand's rows follow each other, and are too many to be in a core's caches.
  /// Rows that are exactly a page apart compete for the same few cache lines, so are not fetched
  /// early.
  bool streams_left() const {
    constexpr int64_t kPageBytes = 4096;
    return matrix_.stretches() == 1 && left_.strides.end()[-2] == depth_ && passes_ == 1 &&
           depth_ * size_bytes(left_.type.dtype) != kPageBytes &&
           size_bytes(left_.type) >= kFewestStreamBytes;
  }

  /// A tile of halves is widened again for each block, so its blocks are wider. For the sake of
  /// more tasks its bands are cut first, unless each band widens the block again.
  void choose_blocks(bool widens_block, const Target& target) {
    const int64_t panel_bytes = (takes_passes(widens_block) ? run_depth() : depth_) * lanes_ *
                                size_bytes(widens_block ? dtype() : right_.type.dtype);
    const int64_t most =
        std::clamp<int64_t>(divide_up(target.cache_bytes * 3 / 8, panel_bytes), 1,
                            widens_tiles() ? kMostPanelsPerWidenedTile : kMostPanelsPerBlock);
    const Extent matrices = product_of(batch_);
    const int64_t tiles = tiles_.count();
    const int64_t widest = divide_up(panels_, divide_up(panels_, most));
    int64_t block_panels = widest;
    int64_t bands = divide_up(tiles, kMostTilesPerBand);
    while (matrices.value() * bands * divide_up(panels_, block_panels) < kEnoughProductTasks) {
      const bool keeps_block = widens_tiles() && !widens_block &&
                               block_panels <= kMostPanelsPerWidenedTile / 2 && tiles >= 4 * bands;
      if (block_panels > 1 && !keeps_block) {
        block_panels = divide_up(block_panels, 2);
      } else if (2 * bands <= tiles) {
        bands *= 2;
      } else {
        break;
      }
    }
    block_panels_ = Extent::derived(block_panels, {matrices, rows_});
    bands_ = Extent::derived(bands, {matrices, rows_});
    widest_block_ = block_panels_.is_dynamic() ? widest : block_panels;
  }

  /// How many of the first `count` panels are in `block`.
  Index panels_in(const Index& block, int64_t count) const {
    return builder_.min(block_panels_.index(), Index(count) - (block * block_panels_));
  }

  Index row_start(const Position& batch, const Index& row) const {
    return dynamic_.at(left_, matrix_.row_start(batch, row));
  }

  Index panel_start(const Position& batch, const Index& block, const Index& panel) const {
    return dynamic_.at(right_, within(batch, {(block * block_panels_) + panel, 0, 0}));
  }

  /// The row of a panel at one depth, widened.
  Expr load_row(const Index& start, const Index& depth) const {
    const Index row = (depth / group_ * (group_ * lanes_)) + (depth % group_);
    return compiler::widen(
        builder_.load(right_.buffer, start + row + (builder_.lanes(lanes_) * group_)));
  }

  Index block_slot(const Index& panel, const Index& depth) const {
    return (((panel * depth_) + depth) * lanes_) + builder_.lanes(lanes_);
  }

  void widen_block(const Position& batch, const Index& block) {
    if (!wide_block_) return;
    builder_.loop(0, panels_in(block, panels_), [&](const Index& panel) {
      builder_.loop(0, depth_, [&](const Index& depth) {
        builder_.store(*wide_block_, block_slot(panel, depth),
                       load_row(panel_start(batch, block, panel), depth));
      });
    });
  }

  void widen_tile(const Position& batch, const Index& first_row, const Index& end_row) {
    if (!wide_tile_) return;
    builder_.loop(first_row, end_row, [&](const Index& row) {
      builder_.loop(0, matrix_.stretches(), [&](const Index& stretch) {
        const Index from = row_start(batch, row) + matrix_.stretch_start(stretch);
        const Index to = ((row - first_row) * wide_pitch()) + (stretch * matrix_.stretch_length());
        for_each_vector(builder_, matrix_.stretch_length(), 2 * lanes_, [&](const Index& depth) {
          builder_.store(*wide_tile_, to + depth,
                         compiler::widen(builder_.load(left_.buffer, from + depth)));
        });
      });
    });
  }

  /// A tile of rows and a panel.
  struct Tile {
    const Position& batch;
    Index first_row;
    int height;
    Index block;
    Index panel;
    /// Its number among the tiles that the task takes over this panel.
    Index visit;
    /// The row of the strip that has its first row's sums.
    Index strip_row;
    Index pass;
  };

  void run_pass(const Position& batch, const Index& band, const Index& block, const Index& pass) {
    const Index first_tile = band * tiles_.extent() / bands_;
    builder_.loop(first_tile, (band + 1) * tiles_.extent() / bands_, [&](const Index& tile) {
      const Index first_row = tiles_.start(builder_, tile);
      const Index end_row = tiles_.start(builder_, tile + 1);
      const Index visit = tile - first_tile;
      const Index strip_row = passes_ > 1 ? visit * tiles_.most_rows() : 0;
      widen_tile(batch, first_row, end_row);
      builder_.loop(0, panels_in(block, panels_), [&](const Index& panel) {
        when_equal(builder_, pass, passes_ - 1,
                   [&] { strip_->prefetch(batch, first_row, end_row, block, panel); });
        tiles_.with_height(builder_, tile, [&](int height) {
          multiply({batch, first_row, height, block, panel, visit, strip_row, pass});
        });
      });
      when_equal(builder_, pass, passes_ - 1,
                 [&] { strip_->finish(batch, first_row, end_row, block, strip_row); });
    });
  }

  /// Each visit fetches its share of the matching panel of the next pass or block, and each panel
  /// its share of the next tile's rows. This is the part for `count` depths.
  void prefetch_operands(const Tile& tile, const Index& depth, int64_t count) {
    const int64_t pass_depth = passes_ > 1 ? run_depth() : depth_;
    const Index within_pass = depth - run_start(tile.pass);
    // A dynamic share gets the instructions of one that is `usual` for the size class.
    const bool is_small = rows_.least() < Extent::kLeastLarge;
    const auto fetch = [&](const compiler::StridedView& view, const Index& start,
                           const Extent& share, int64_t usual, const Index& turn) {
      const Index ahead = start + (turn * pass_depth * share) + (within_pass * share);
      const int64_t line = kCacheLineBytes / size_bytes(view.type.dtype);
      const int64_t elements = (share.is_dynamic() ? usual : share.value()) * count;
      for (int64_t offset = 0; offset < elements; offset += line) {
        builder_.prefetch(view.buffer, ahead + offset);
      }
    };
    const Index next = tile.pass + 1;
    const Index next_panel = panel_start(tile.batch, tile.block + (next / passes_), tile.panel);
    fetch(right_, next_panel + (run_start(next % passes_) * lanes_),
          divide_up(Extent(lanes_), tiles_.extent() / bands_), is_small ? lanes_ : lanes_ / 4,
          tile.visit);
    fetch(left_, row_start(tile.batch, tile.first_row + tile.height),
          divide_up(Extent(streams_left() ? tiles_.most_rows() : 0), block_panels_),
          is_small ? 0 : 1, tile.panel);
  }

  /// The depth at which a run starts.
  Index run_start(const Index& run) const {
    return (run / pieces_ * run_stretches_ * matrix_.stretch_length()) +
           (run % pieces_ * kLongestRun);
  }

  /// `sums` plus the products of `count` depths of a stretch, from `first` on.
  std::vector<Expr> multiply_stretch(const Tile& tile, const std::vector<Expr>& sums,
                                     const Index& stretch, const Index& first, const Index& count) {
    const Index start = panel_start(tile.batch, tile.block, tile.panel);
    // The depths that one multiplication takes.
    const int step = takes_pairs_ ? 2 : 1;
    const auto depth_at = [&](const Index& turn) {
      return (stretch * matrix_.stretch_length()) + first + (turn * step);
    };
    const TileOperands operands{
        [&](int row, const Index& turn) {
          if (wide_tile_) return builder_.load(*wide_tile_, depth_at(turn) + (row * wide_pitch()));
          const Index at = row_start(tile.batch, tile.first_row + row) +
                           matrix_.stretch_start(stretch) + first + (turn * step);
          return builder_.load(left_.buffer, takes_pairs_ ? at + builder_.lanes(2) : at);
        },
        [&](const Index& turn) {
          const Index depth = depth_at(turn);
          if (wide_block_) return builder_.load(*wide_block_, block_slot(tile.panel, depth));
          if (!takes_pairs_) return load_row(start, depth);
          return builder_.load(right_.buffer,
                               start + (depth * lanes_) + builder_.lanes(2 * lanes_));
        },
        [&](const Index& turn) { prefetch_operands(tile, depth_at(turn), kTileUnroll * step); }};
    return multiply_tile(builder_, sums, count / step, operands);
  }

  /// One tile's runs of a pass, into the strip.
  void multiply(const Tile& tile) {
    const int64_t length = matrix_.stretch_length();
    const std::vector<Expr> zeros(tile.height, builder_.constant({dtype(), lanes_}, 0));
    when_equal(builder_, tile.pass, 0, [&] {
      for (int row = 0; row < tile.height && runs() > 1; ++row) {
        strip_->store(tile.strip_row + row, tile.panel, zeros[row]);
      }
    });
    builder_.loop(tile.pass, tile.pass + (runs() / passes_), [&](const Index& run) {
      const Index first_stretch = run / pieces_ * run_stretches_;
      const Index first = run % pieces_ * kLongestRun;
      const std::vector<kernel::Variable> totals(zeros.begin(), zeros.end());
      builder_.loop(first_stretch,
                    builder_.min(first_stretch + run_stretches_, matrix_.stretches()),
                    [&](const Index& stretch) {
                      std::vector<Expr> sums;
                      for (const kernel::Variable& total : totals) sums.push_back(total.get());
                      sums = multiply_stretch(tile, sums, stretch, first,
                                              builder_.min(length - first, kLongestRun));
                      for (int row = 0; row < tile.height; ++row) totals[row].set(sums[row]);
                    });
      for (int row = 0; row < tile.height; ++row) {
        const Expr sum = totals[row].get();
        const Index strip_row = tile.strip_row + row;
        strip_->store(strip_row, tile.panel,
                      runs() > 1 ? strip_->load(strip_row, tile.panel) + sum : sum);
      }
    });
  }

  Builder& builder_;
  const Region& region_;
  const compiler::StridedView& left_;
  const compiler::StridedView& right_;
  DynamicIndices dynamic_;
  std::vector<Extent> batch_;
  Extent rows_;
  NestedMatrix matrix_;
  int64_t depth_;
  int64_t panels_;
  int64_t group_;
  int lanes_;
  bool takes_pairs_;
  RowTiles tiles_;
  /// A run is `run_stretches_` short stretches, or one of the `pieces_` of a long one.
  int64_t run_stretches_;
  int64_t pieces_;
  int64_t passes_ = 1;
  Extent block_panels_ = 1;
  /// The panels that scratch memory has room for.
  int64_t widest_block_ = 1;
  Extent bands_ = 1;
  /// Scratch for one row of tiles across a block; with several passes, for the band.
  std::optional<Strip> strip_;
  /// Scratch for widened halves: the left operand's rows of a tile, and the right one's block.
  std::optional<int> wide_tile_;
  std::optional<int> wide_block_;
};

}  // namespace

void schedule_product(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  if (!schedule_single_row_product(builder, fusion)) Product(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
