#include "backends/cpu/schedules/quantized_product.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/schedules/code_tile.hpp"
#include "backends/cpu/schedules/staged_rows.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/block_panels.hpp"
#include "compiler/region_emitter.hpp"
#include "ir/rewrite.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::cpu {
namespace {

using compiler::BlockDecoder;
using ops::kSpan;

/// Enough tasks to keep a machine's cores evenly busy, unless each would get fewer products than
/// are worth handing over.
constexpr int64_t kEnoughTasks = 32;
constexpr int64_t kFewestProductsPerTask = 1 << 14;
/// With more f32 rows than this, decoding a panel into scratch memory pays.
constexpr int64_t kMostRowsOnCodes = 3;
/// The depth of a decoded piece of a panel, which stays in the first-level cache. Every block size
/// divides it.
constexpr int64_t kDecodedDepth = 256;
constexpr int64_t kMostDecodedTiles = 32;
constexpr int64_t kMostDecodedPanels = 4;
constexpr int64_t kMostCodePanels = 16;
constexpr int64_t kMostCodeTiles = 8;

bool multiplies_codes(int64_t rows, const ir::Attributes& attributes) {
  return attributes.integer("rounds") != 0 || rows <= kMostRowsOnCodes;
}

/// A task multiplies a band of rows by a block of panels into a strip of scratch memory, and then
/// runs the epilogue on the strip.
class QuantizedProduct {
 public:
  QuantizedProduct(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        target_(target),
        format_(format_of(fusion.attributes.dtype("format"))),
        dynamic_(builder, fusion.region),
        rows_(dynamic_.extent(0)),
        depth_(fusion.operands[0].type.shape[1]),
        lanes_(static_cast<int>(fusion.operands[1].type.shape[3])),
        panels_(divide_up(fusion.region.extents[1], lanes_)),
        is_back_(fusion.anchor == &compiler::kPanelDotBack),
        rounds_(fusion.attributes.integer("rounds") != 0),
        decodes_(is_back_ || !multiplies_codes(rows_.value(), fusion.attributes)),
        // Beside their sums, codes take a register for their totals and some for decoding.
        tiles_(decodes_ ? RowTiles(rows_, target) : RowTiles(rows_, target.vector_registers / 4)),
        bands_(divide_up(tiles_.extent(), most_tiles())) {
    // Blocks suit the fewest rows of a size class, so that one kernel serves it.
    const int64_t least_bands = divide_up(rows_.least(), most_tiles() * tiles_.most_rows());
    const int64_t most = decodes_ ? kMostDecodedPanels : kMostCodePanels;
    const int64_t fewest = divide_up(kFewestProductsPerTask, rows_.least() * depth_ * lanes_);
    block_panels_ = std::max(std::min(most, panels_ * least_bands / kEnoughTasks), fewest);
    block_panels_ = divide_up(panels_, divide_up(panels_, block_panels_));
    strip_ = builder.allocate(kernel::Buffer::Space::Private, DType::F32,
                              band_rows() * block_panels_ * lanes_);
  }

  void emit() {
    const int64_t blocks = divide_up(panels_, block_panels_);
    const Index number = kernel::tasks(builder_, bands_ * blocks);
    Task task{.first_tile = number / blocks * tiles_.extent() / bands_,
              .end_tile = ((number / blocks) + 1) * tiles_.extent() / bands_,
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

  int64_t most_tiles() const { return decodes_ ? kMostDecodedTiles : kMostCodeTiles; }
  int64_t band_rows() const {
    return (rows_.is_dynamic() ? most_tiles() : divide_up(tiles_.count(), bands_.value())) *
           tiles_.most_rows();
  }

  /// Both count from the task's first.
  Index strip_slot(const Index& row, const Index& panel, int lanes) const {
    return (((row * block_panels_) + panel) * lanes_) + builder_.lanes(lanes);
  }

  Expr left_at(const Index& row, const Index& depth) const {
    return builder_.load(fusion_.operands[0].buffer,
                         dynamic_.at(fusion_.operands[0], {row, depth}));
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
    builder_.loop(0, task.panels, [&](const Index& panel) {
      for_each_tile(task, [&](const Index& first, int height) {
        // More rows take one register each, or LLVM would spill the elements that two share.
        const int lanes = rows_.value() <= kMostRowsOnCodes
                              ? lanes_
                              : std::min(lanes_, target_.lanes(DType::F32));
        builder_.loop(0, lanes_ / lanes, [&](const Index& part) {
          const CodeTile tile{task.first_row + first, height, task.first_panel + panel,
                              part * lanes, lanes};
          const std::vector<Expr> sums = multiply_code_tile(builder_, fusion_, target_, tile);
          for (int row = 0; row < height; ++row) {
            builder_.store(strip_, strip_slot(first + row, panel, lanes) + tile.first_lane,
                           sums[row]);
          }
        });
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

  Index piece_slot(const Index& depth, const Index& lane) const { return (depth * lanes_) + lane; }

  /// Fills `piece` with the weights of a panel of the result, at `count` depths from `first` on.
  void decode(int piece, const Index& panel, const Index& first, const Index& count) const {
    builder_.loop(0, count / kSpan, [&](const Index& span) {
      const Index start = first + (span * kSpan);
      const BlockDecoder block = decoder(panel, start / format_.elements());
      prefetch_span(builder_, fusion_, panel + 1, start / format_.elements(),
                    start % format_.elements() / kSpan);
      for (int i = 0; i < kSpan; ++i) {
        builder_.store(piece, piece_slot((span * kSpan) + i, builder_.lanes(lanes_)),
                       block.weight((start % format_.elements()) + i));
      }
    });
  }

  /// The same where the stored panels' lanes are depths, so that each vector becomes a column.
  void decode_turned(int piece, const Index& panel, const Index& first, const Index& count) const {
    const Index column = panel * lanes_;
    builder_.loop(0, (count + (lanes_ - 1)) / lanes_, [&](const Index& stored) {
      const BlockDecoder block = decoder((first / lanes_) + stored, column / format_.elements());
      builder_.loop(0, lanes_, [&](const Index& lane) {
        builder_.store(piece, piece_slot((stored * lanes_) + builder_.lanes(lanes_), lane),
                       block.weight((column % format_.elements()) + lane));
      });
    });
  }

  void multiply_decoded(const Task& task) const {
    const int piece =
        builder_.allocate(kernel::Buffer::Space::Private, DType::F32, kDecodedDepth * lanes_);
    const Expr zeros = builder_.constant({DType::F32, lanes_}, 0);
    builder_.loop(0, task.rows * block_panels_, [&](const Index& vector) {
      builder_.store(strip_, strip_slot(0, vector, lanes_), zeros);
    });
    builder_.loop(0, divide_up(depth_, kDecodedDepth), [&](const Index& run) {
      const Index first = run * kDecodedDepth;
      // Counting in units tells the builder which loops have no remainder.
      const int64_t unit = std::gcd(depth_, int64_t{kSpan});
      const Index count = builder_.min((depth_ - first) / unit, kDecodedDepth / unit) * unit;
      builder_.loop(0, task.panels, [&](const Index& panel) {
        if (is_back_) {
          decode_turned(piece, task.first_panel + panel, first, count);
        } else {
          decode(piece, task.first_panel + panel, first, count);
        }
        for_each_tile(task, [&](const Index& top, int height) {
          const TileOperands operands{[&](int row, const Index& depth) {
                                        return left_at(task.first_row + top + row, first + depth);
                                      },
                                      [&](const Index& depth) {
                                        return builder_.load(
                                            piece, piece_slot(depth, builder_.lanes(lanes_)));
                                      }};
          const std::vector<Expr> sums =
              multiply_tile(builder_, std::vector(height, zeros), count, operands);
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
  DynamicIndices dynamic_;
  Extent rows_;
  int64_t depth_;
  int lanes_;
  /// Of the result.
  int64_t panels_;
  bool is_back_;
  bool rounds_;
  bool decodes_;
  RowTiles tiles_;
  Extent bands_;
  int64_t block_panels_ = 1;
  int strip_ = 0;
};

}  // namespace

Graph lay_out_quantized_products(const Graph& graph, const Target& target) {
  if (!compiler::has_quantized_products(graph)) return graph;
  const Graph packed = compiler::pack_quantized_products(graph, [&](const ir::Call& call) {
    return tile_lanes(call.operands[1].extent(0), DType::F32, target);
  });
  return ir::rewrite(packed, [](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
    const ir::Attributes& given = call.attributes;
    if (&call.op != &compiler::kPanelDot || !multiplies_codes(call.operands[0].extent(0), given)) {
      return std::nullopt;
    }
    std::vector<Value> rows(call.operands.begin(), call.operands.end());
    rows.erase(rows.begin() + 1, rows.begin() + 3);
    const std::vector<Value> staged = ir::apply_all(
        kStageRows, rows, {{"format", given.dtype("format")}, {"rounds", given.integer("rounds")}});
    std::vector<Value> operands(call.operands.begin(), call.operands.end());
    operands.insert(operands.end(), staged.begin(), staged.end());
    return ir::apply_all(call.op, operands, given);
  });
}

void schedule_quantized_product(Builder& builder, const compiler::Fusion& fusion,
                                const Target& target) {
  QuantizedProduct(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
