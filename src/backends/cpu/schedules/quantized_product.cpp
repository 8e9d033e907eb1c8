#include "backends/cpu/schedules/quantized_product.hpp"

#include <algorithm>

#include "backends/cpu/schedules/code_tile.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/block_panels.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::cpu {
namespace {

using compiler::BlockDecoder;
using ops::kSpan;

/// Enough tasks to keep a machine's cores evenly busy, unless each would get fewer products than
/// are worth handing over.
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kFewestProductsPerTask = 1 << 14;
/// With more f32 rows than this, decoding a panel into scratch memory pays.
constexpr int64_t kMostRowsOnCodes = 3;
/// The depth of a decoded piece of a panel, which stays in the first-level cache. Every block size
/// divides it.
constexpr int64_t kDecodedDepth = 256;
constexpr int64_t kMostDecodedTiles = 32;
constexpr int64_t kMostDecodedPanels = 4;
/// Each task stages its rows again, which this many panels make up for.
constexpr int64_t kMostCodePanels = 32;
constexpr int64_t kMostCodeTiles = 8;

/// A task multiplies a band of rows by a block of panels into a strip of scratch memory, and then
/// runs the epilogue on the strip.
class QuantizedProduct {
 public:
  QuantizedProduct(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        target_(target),
        format_(format_of(fusion.attributes.dtype("format"))),
        rows_(fusion.region.extents[0]),
        depth_(fusion.operands[0].type.shape[1]),
        panels_(fusion.operands[1].type.shape[0]),
        lanes_(static_cast<int>(fusion.operands[1].type.shape[3])),
        rounds_(fusion.attributes.integer("rounds") != 0),
        decodes_(!rounds_ && rows_ > kMostRowsOnCodes),
        // Beside their sums, codes take a register for their totals and some for decoding.
        tiles_(decodes_ ? RowTiles(rows_, target) : RowTiles(rows_, target.vector_registers / 4)),
        bands_(divide_up(tiles_.count(), decodes_ ? kMostDecodedTiles : kMostCodeTiles)) {
    const int64_t most = decodes_ ? kMostDecodedPanels : kMostCodePanels;
    const int64_t fewest = divide_up(kFewestProductsPerTask, rows_ * depth_ * lanes_);
    block_panels_ = std::max(std::min(most, panels_ * bands_ / kEnoughTasks), fewest);
    block_panels_ = divide_up(panels_, divide_up(panels_, block_panels_));
    strip_ = builder.allocate(kernel::Buffer::Space::Private, DType::F32,
                              band_rows() * block_panels_ * lanes_);
  }

  void emit() {
    const int64_t blocks = divide_up(panels_, block_panels_);
    const Index number = builder_.tasks(bands_ * blocks);
    Task task{.first_tile = number / blocks * tiles_.count() / bands_,
              .end_tile = ((number / blocks) + 1) * tiles_.count() / bands_,
              .first_panel = number % blocks * block_panels_};
    task.first_row = tiles_.start(builder_, task.first_tile);
    task.rows = tiles_.start(builder_, task.end_tile) - task.first_row;
    task.panels = builder_.min(block_panels_, panels_ - task.first_panel);
    if (decodes_) {
      multiply_decoded(task);
    } else {
      multiply_codes(task);
    }
    finish(task);
  }

 private:
  struct Task {
    Index first_tile;
    Index end_tile;
    Index first_panel;
    Index first_row = 0;
    Index rows = 0;
    Index panels = 0;
  };

  int64_t band_rows() const { return divide_up(tiles_.count(), bands_) * tiles_.most_rows(); }

  /// Both count from the task's first.
  Index strip_slot(const Index& row, const Index& panel, int lanes) const {
    return (((row * block_panels_) + panel) * lanes_) + builder_.lanes(lanes);
  }

  Expr left_at(const Index& row, const Index& depth) const {
    return builder_.load(fusion_.operands[0].buffer, fusion_.operands[0].at({row, depth}));
  }

  BlockDecoder decoder(const Index& panel, const Index& block) const {
    return {builder_, fusion_, panel, block, builder_.lanes(lanes_)};
  }

  /// `body` gets the tile's first row within the band, and its height.
  void for_each_tile(const Task& task, const std::function<void(const Index&, int)>& body) const {
    builder_.loop(task.first_tile, task.end_tile, [&](const Index& tile) {
      const Index row = tiles_.start(builder_, tile) - task.first_row;
      tiles_.with_height(builder_, tile, [&](int height) { body(row, height); });
    });
  }

  void multiply_codes(const Task& task) const {
    const CodeTile tile(builder_, fusion_, band_rows(), target_);
    builder_.loop(0, task.rows, [&](const Index& row) { tile.stage(row, task.first_row + row); });
    builder_.loop(0, task.panels, [&](const Index& panel) {
      for_each_tile(task, [&](const Index& first, int height) {
        const std::vector<Expr> sums = tile.multiply(first, height, task.first_panel + panel);
        for (int row = 0; row < height; ++row) {
          builder_.store(strip_, strip_slot(first + row, panel, lanes_), sums[row]);
        }
      });
      if (rounds_) return;
      builder_.loop(0, task.rows, [&](const Index& row) { redo_unless_finite(task, row, panel); });
    });
  }

  /// Sums of codes can overflow where those of weights do not, and can turn infinity into NaN.
  void redo_unless_finite(const Task& task, const Index& row, const Index& panel) const {
    const Index slot = strip_slot(row, panel, lanes_);
    const Expr zeros = builder_.load(strip_, slot) * 0;
    const Expr probe = reduce_lanes(zeros, [](Expr a, Expr b) { return a + b; });
    builder_.when(not_equal(probe, probe), [&] {
      const kernel::Variable sum(builder_.constant({DType::F32, lanes_}, 0));
      builder_.loop(0, depth_, [&](const Index& depth) {
        const Expr weight = decoder(task.first_panel + panel, depth / format_.elements())
                                .weight(depth % format_.elements());
        sum.set(fma(left_at(task.first_row + row, depth), weight, sum.get()));
      });
      builder_.store(strip_, slot, sum.get());
    });
  }

  void multiply_decoded(const Task& task) const {
    const int piece =
        builder_.allocate(kernel::Buffer::Space::Private, DType::F32, kDecodedDepth * lanes_);
    const auto piece_slot = [&](const Index& depth) {
      return (depth * lanes_) + builder_.lanes(lanes_);
    };
    const Expr zeros = builder_.constant({DType::F32, lanes_}, 0);
    builder_.loop(0, task.rows * block_panels_, [&](const Index& vector) {
      builder_.store(strip_, strip_slot(0, vector, lanes_), zeros);
    });
    builder_.loop(0, divide_up(depth_, kDecodedDepth), [&](const Index& run) {
      const Index first = run * kDecodedDepth;
      const Index spans = builder_.min((depth_ - first) / kSpan, kDecodedDepth / kSpan);
      builder_.loop(0, task.panels, [&](const Index& panel) {
        builder_.loop(0, spans, [&](const Index& span) {
          const Index start = first + (span * kSpan);
          const BlockDecoder block = decoder(task.first_panel + panel, start / format_.elements());
          for (int i = 0; i < kSpan; ++i) {
            builder_.store(piece, piece_slot((span * kSpan) + i),
                           block.weight((start % format_.elements()) + i));
          }
        });
        for_each_tile(task, [&](const Index& top, int height) {
          const TileOperands operands{
              [&](int row, const Index& depth) {
                return left_at(task.first_row + top + row, first + depth);
              },
              [&](const Index& depth) { return builder_.load(piece, piece_slot(depth)); }};
          const std::vector<Expr> sums =
              multiply_tile(builder_, std::vector(height, zeros), spans * kSpan, operands);
          for (int row = 0; row < height; ++row) {
            const Index slot = strip_slot(top + row, panel, lanes_);
            builder_.store(strip_, slot, builder_.load(strip_, slot) + sums[row]);
          }
        });
      });
    });
  }

  void finish(const Task& task) const {
    const Region& region = fusion_.region;
    const int64_t columns = region.extents[1];
    const Index whole = builder_.min(task.panels, (columns / lanes_) - task.first_panel);
    builder_.loop(0, task.rows, [&](const Index& row) {
      const auto store = [&](const Index& panel, const Index& column, int lanes) {
        emit_vector(builder_, region, 1, {task.first_row + row, column}, lanes,
                    [&](const Region& version, const Position& at) {
                      compiler::emit_epilogue(builder_, version, at,
                                              builder_.load(strip_, strip_slot(row, panel, lanes)));
                    });
      };
      builder_.loop(0, whole, [&](const Index& panel) {
        store(panel, (task.first_panel + panel) * lanes_, lanes_);
      });
      if (const int rest = static_cast<int>(columns % lanes_); rest > 0) {
        when_equal(builder_, task.first_panel + task.panels, panels_,
                   [&] { store((panels_ - 1) % block_panels_, columns - rest, rest); });
      }
    });
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const Target& target_;
  const BlockFormat& format_;
  int64_t rows_;
  int64_t depth_;
  int64_t panels_;
  int lanes_;
  bool rounds_;
  bool decodes_;
  RowTiles tiles_;
  int64_t bands_;
  int64_t block_panels_ = 1;
  int strip_ = 0;
};

}  // namespace

void schedule_quantized_product(Builder& builder, const compiler::Fusion& fusion,
                                const Target& target) {
  QuantizedProduct(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
