#include "backends/cpu/schedules/winograd.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "adjoin/ops.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/passes/inspect.hpp"
#include "compiler/reads.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/operands.hpp"

namespace adjoin::cpu {
namespace {

/// The side of a window, of a square of results, and of the pixels that such a square reads.
constexpr int kWindow = 3;
constexpr int kSquare = 2;
constexpr int kSide = 4;
constexpr int kResults = kSquare * kSquare;
/// How many products of matrices there are.
constexpr int kPoints = kSide * kSide;

constexpr int64_t kFewestChannels = 16;
/// The sums over channels are not cut into runs.
constexpr int64_t kMostChannels = 2048;
/// With fewer squares, reading the larger filters takes as long as the plain products would. Those
/// that are no weights must also be transformed in each run.
constexpr int64_t kFewestSquares = 32;
constexpr int64_t kFewestSquaresToTransform = 192;

/// How many times smaller than the sums that it is made of a result may be. One result is often
/// small by chance, so the strict limit is on a panel's results at one place together.
constexpr double kMostCancellationTogether = 1 << 7;
constexpr double kMostCancellationAlone = 1 << 18;

constexpr int64_t kEnoughTasks = 8;
constexpr int64_t kMostTilesPerBand = 9;
constexpr int64_t kFewestTilesPerBand = 4;

// The three transforms along one axis. Each is applied along both.

std::array<Expr, kSide> transform_pixels(const std::array<Expr, kSide>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}

Value transform_filters(const Value& filters, int64_t axis) {
  const auto g = [&](int64_t i) { return ops::slice_along(filters, axis, {i, i + 1}); };
  const Value ends = g(0) + g(2);
  return concat({g(0), (ends + g(1)) * 0.5, (ends - g(1)) * 0.5, g(2)}, axis);
}

std::array<Expr, kSquare> transform_sums(const std::array<Expr, kSide>& m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

/// What `transform_sums` would give if nothing cancelled.
std::array<Expr, kSquare> add_sizes(const std::array<Expr, kSide>& m) {
  const Expr middle = m[1] + m[2];
  return {m[0] + middle, middle + m[3]};
}

/// `transform` of each row of the 4 × 4 values that `element` gives, and then of each column. The
/// result is by columns.
template <std::size_t kSize>
std::array<std::array<Expr, kSize>, kSize> along_both_axes(
    std::array<Expr, kSize> (*transform)(const std::array<Expr, kSide>&),
    const std::function<Expr(int y, int x)>& element) {
  std::array<std::array<Expr, kSize>, kSide> rows;
  for (int y = 0; y < kSide; ++y) {
    rows[y] = transform({element(y, 0), element(y, 1), element(y, 2), element(y, 3)});
  }
  std::array<std::array<Expr, kSize>, kSize> columns;
  for (std::size_t x = 0; x < kSize; ++x) {
    columns[x] = transform({rows[0][x], rows[1][x], rows[2][x], rows[3][x]});
  }
  return columns;
}

std::vector<TensorType> infer_winograd_dot(const ir::OpDef& /*op*/,
                                           std::span<const TensorType> operands,
                                           const ir::Attributes& /*attributes*/) {
  const Shape& patches = operands[0].shape;
  Shape shape(patches.begin(), patches.end() - 6);
  shape.push_back(element_count({patches.end() - 6, patches.end() - 3}));
  shape.push_back(operands[2].shape.back());
  return {{shape, DType::F32}};
}

/// How `value` walks the value that it is a view of, if by strides.
std::optional<compiler::StridedView> strides_of(const Value& value) {
  const Graph graph = value.graph();
  const Value base = compiler::Viewed(value).base();
  compiler::Read read{ir::ref_of(value), kernel::variables_over(value.shape())};
  while (read.operand != ir::ref_of(base)) {
    read = compiler::reads_of(graph, ir::node_at(graph, read.operand.node), read.position).front();
  }
  return compiler::as_strided(kernel::flatten(read.position, base.shape()), value.type());
}

/// A task takes a band of squares and a block of panels. It transforms the band's pixels into
/// scratch memory. Then, for each panel, it does the 16 products, whose filters stay in the
/// first-level cache while the band passes, and transforms their sums into results.
class Winograd {
 public:
  Winograd(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        region_(fusion.region),
        patches_(fusion.operands[0]),
        filters_(fusion.operands[1]),
        plain_filters_(fusion.operands[2]),
        batch_(region_.extents.begin(), region_.extents.end() - 2),
        height_(patches_.type.shape.end()[-5]),
        width_(patches_.type.shape.end()[-4]),
        channels_(patches_.type.shape.back()),
        panels_(filters_.type.shape.end()[-3]),
        lanes_(static_cast<int>(filters_.type.shape.back())),
        register_lanes_(target.lanes(DType::F32)),
        squares_{patches_.type.shape.end()[-6], divide_up(height_, kSquare),
                 divide_up(width_, kSquare)},
        tiles_(element_count(squares_), target) {
    choose_blocks(target);
    band_squares_ = divide_up(tiles_.count(), bands_) * tiles_.most_rows();
    const auto scratch = [&](int64_t elements) {
      return builder.allocate(kernel::Buffer::Space::Private, DType::F32, elements);
    };
    pixels_ = scratch(kPoints * point_pitch());
    sums_ = scratch(band_squares_ * kPoints * lanes_);
    results_ = scratch(int64_t{kResults} * lanes_);
  }

  void emit() {
    Shape grid = batch_;
    grid.insert(grid.end(), {bands_, blocks_});
    Position batch = kernel::unflatten(builder_.tasks(element_count(grid)), grid);
    const Index block = batch.back();
    const Index band = batch.end()[-2];
    batch.resize(batch_.size());
    const Index first_tile = band * tiles_.count() / bands_;
    const Index end_tile = (band + 1) * tiles_.count() / bands_;
    const Index first = tiles_.start(builder_, first_tile);
    const Index end = tiles_.start(builder_, end_tile);

    builder_.loop(first, end, [&](const Index& square) {
      store_pixels(square_at(batch, square), square - first);
    });
    builder_.loop(
        block * panels_ / blocks_, (block + 1) * panels_ / blocks_, [&](const Index& panel) {
          builder_.loop(0, kPoints, [&](const Index& point) {
            const Index filters = filters_.at(within(batch, {panel, point * channels_, 0}));
            builder_.loop(first_tile, end_tile, [&](const Index& tile) {
              tiles_.with_height(builder_, tile, [&](int height) {
                multiply(tiles_.start(builder_, tile) - first, height, point, filters,
                         tile - first_tile);
              });
            });
          });
          builder_.loop(first, end, [&](const Index& square) {
            store_results(square_at(batch, square), square - first, panel);
            finish(square_at(batch, square), panel);
          });
        });
  }

 private:
  /// Where a square's first result is.
  struct Square {
    const Position& batch;
    Index image;
    Index y;
    Index x;
  };

  /// Each block transforms its band's pixels again, so bands are cut first.
  void choose_blocks(const Target& target) {
    const int64_t tile_bytes = kPoints * channels_ * tiles_.most_rows() * size_bytes(DType::F32);
    bands_ = divide_up(tiles_.count(), std::clamp(target.cache_bytes / 2 / tile_bytes,
                                                  kFewestTilesPerBand + 1, kMostTilesPerBand));
    while (element_count(batch_) * bands_ * blocks_ < kEnoughTasks) {
      if (tiles_.count() >= 2 * bands_ * kFewestTilesPerBand) {
        bands_ *= 2;
      } else if (2 * blocks_ <= panels_) {
        blocks_ *= 2;
      } else {
        break;
      }
    }
  }

  /// An odd number of lines, so that a square's 16 points do not compete for the same ones.
  int64_t point_pitch() const {
    const int64_t line = kCacheLineBytes / size_bytes(DType::F32);
    return (divide_up(band_squares_ * channels_, line) | 1) * line;
  }

  Square square_at(const Position& batch, const Index& number) const {
    const Position position = kernel::unflatten(number, squares_);
    return {batch, position[0], position[1] * kSquare, position[2] * kSquare};
  }

  /// An element of the patch of one of a square's results. A result beyond the image, which is
  /// never stored, takes its neighbour's.
  Expr load_patch(const Square& square, int down, int across, const Index& y, const Index& x,
                  const Index& channel) const {
    return builder_.load(
        patches_.buffer,
        patches_.at(
            within(square.batch, {square.image, builder_.min(square.y + down, height_ - 1),
                                  builder_.min(square.x + across, width_ - 1), y, x, channel})));
  }

  Index sum_slot(const Index& slot, const Index& point) const {
    return ((slot * kPoints) + point) * lanes_;
  }

  Index result_slot(const Index& down, const Index& across) const {
    return ((down * kSquare) + across) * lanes_;
  }

  void store_pixels(const Square& square, const Index& slot) {
    for_each_vector(builder_, channels_, register_lanes_, [&](const Index& channel) {
      const auto points = along_both_axes(transform_pixels, [&](int y, int x) {
        const int down = y / kWindow;
        const int across = x / kWindow;
        return load_patch(square, down, across, y - down, x - across, channel);
      });
      for (int point = 0; point < kPoints; ++point) {
        builder_.store(pixels_, (slot * channels_) + channel + (point * point_pitch()),
                       points[point % kSide][point / kSide]);
      }
    });
  }

  /// One tile of one product. It is number `visit` of those that take these filters, and fetches
  /// its share of the next ones.
  void multiply(const Index& first_slot, int height, const Index& point, const Index& filters,
                const Index& visit) {
    const int64_t share = divide_up(lanes_, tiles_.count() / bands_);
    const TileOperands operands{
        [&](int row, const Index& channel) {
          return builder_.load(
              pixels_, (point * point_pitch()) + ((first_slot + row) * channels_) + channel);
        },
        [&](const Index& channel) {
          return builder_.load(filters_.buffer,
                               filters + (channel * lanes_) + builder_.lanes(lanes_));
        },
        [&](const Index& channel) {
          const Index ahead =
              filters + (channels_ * lanes_) + (((visit * channels_) + channel) * share);
          const int64_t line = kCacheLineBytes / size_bytes(DType::F32);
          for (int64_t offset = 0; offset < share * kTileUnroll; offset += line) {
            builder_.prefetch(filters_.buffer, ahead + offset);
          }
        }};
    const std::vector<Expr> zeros(height, builder_.constant({DType::F32, lanes_}, 0));
    const std::vector<Expr> sums = multiply_tile(builder_, zeros, channels_, operands);
    for (int row = 0; row < height; ++row) {
      builder_.store(sums_, sum_slot(first_slot + row, point) + builder_.lanes(lanes_), sums[row]);
    }
  }

  void store_results(const Square& square, const Index& slot, const Index& panel) {
    const Expr zero = builder_.constant({DType::F32, register_lanes_}, 0);
    // For each result of the square, what is left of each limit on cancellation.
    std::array<Expr, kResults> least_alone;
    std::array<Expr, kResults> together;
    least_alone.fill(zero);
    together.fill(zero);
    for (int first = 0; first < lanes_; first += register_lanes_) {
      const Index lane = builder_.lanes(register_lanes_) + first;
      const auto sum_at = [&](int y, int x) {
        return builder_.load(sums_, sum_slot(slot, (y * kSide) + x) + lane);
      };
      const auto results = along_both_axes(transform_sums, sum_at);
      const auto sizes =
          along_both_axes(add_sizes, [&](int y, int x) { return abs(sum_at(y, x)); });
      for (int i = 0; i < kResults; ++i) {
        const Expr result = results[i % kSquare][i / kSquare];
        const auto left_of = [&](double limit) {
          return fma(abs(result), limit, -sizes[i % kSquare][i / kSquare]);
        };
        builder_.store(results_, result_slot(i / kSquare, i % kSquare) + lane, result);
        least_alone[i] = min(least_alone[i], left_of(kMostCancellationAlone));
        together[i] = together[i] + left_of(kMostCancellationTogether);
      }
    }
    // A result that is not finite leaves NaN, and so is not trusted either.
    std::array<Expr, kResults> is_trusted;
    for (int i = 0; i < kResults; ++i) {
      const Expr left =
          select(least_alone[i] >= 0, together[i], -std::numeric_limits<double>::infinity());
      is_trusted[i] = reduce_lanes(left, [](Expr a, Expr b) { return a + b; }) >= 0;
    }
    builder_.when(logical_not(is_trusted[0] & is_trusted[1] & is_trusted[2] & is_trusted[3]),
                  [&] { repair_results(square, panel, is_trusted); });
  }

  /// Replaces the results that are not trusted by plain sums. The others stay, so that no result
  /// depends on a pixel outside its window.
  void repair_results(const Square& square, const Index& panel,
                      const std::array<Expr, kResults>& is_trusted) {
    const Index lane = builder_.lanes(lanes_);
    const Index column = ((panel * lanes_) + lane).confined(region_.extents.back());
    const Expr zero = builder_.constant({DType::F32, lanes_}, 0);
    const std::vector<Expr> zeros(kResults, zero);
    const std::vector<kernel::Variable> sums(zeros.begin(), zeros.end());
    const Shape depths = {kWindow, kWindow, channels_};
    builder_.loop(0, element_count(depths), [&](const Index& depth) {
      const Position at = kernel::unflatten(depth, depths);
      const Expr filter =
          builder_.load(plain_filters_.buffer,
                        plain_filters_.at(within(square.batch, {at[0], at[1], at[2], column})));
      for (int i = 0; i < kResults; ++i) {
        const Expr pixel = load_patch(square, i / kSquare, i % kSquare, at[0], at[1], at[2]);
        sums[i].set(fma(pixel, filter, sums[i].get()));
      }
    });
    for (int i = 0; i < kResults; ++i) {
      const Index slot = result_slot(i / kSquare, i % kSquare) + lane;
      const Expr result = builder_.load(results_, slot);
      builder_.store(results_, slot, select(is_trusted[i], result, sums[i].get()));
    }
  }

  /// Runs the epilogue on the square's results.
  void finish(const Square& square, const Index& panel) {
    const int64_t columns = region_.extents.back();
    builder_.loop(square.y, builder_.min(square.y + kSquare, height_), [&](const Index& y) {
      builder_.loop(square.x, builder_.min(square.x + kSquare, width_), [&](const Index& x) {
        const Index row = (((square.image * height_) + y) * width_) + x;
        const Index slot = result_slot(y - square.y, x - square.x);
        const auto store_at = [&](const Index& column, int lanes) {
          emit_vector(builder_, region_, region_.row_axis(), within(square.batch, {row, column}),
                      lanes, [&](const Region& version, const Position& at) {
                        compiler::emit_epilogue(
                            builder_, version, at,
                            builder_.load(results_, slot + builder_.lanes(lanes)));
                      });
        };
        builder_.when(builder_.inside(panel, columns / lanes_),
                      [&] { store_at(panel * lanes_, lanes_); });
        if (const int rest = static_cast<int>(columns % lanes_); rest > 0) {
          when_equal(builder_, panel, panels_ - 1, [&] { store_at(columns - rest, rest); });
        }
      });
    });
  }

  Builder& builder_;
  const Region& region_;
  const compiler::StridedView& patches_;
  const compiler::StridedView& filters_;
  const compiler::StridedView& plain_filters_;
  Shape batch_;
  int64_t height_;
  int64_t width_;
  int64_t channels_;
  int64_t panels_;
  int lanes_;
  int register_lanes_;
  /// How many images there are, and how many squares down and across each.
  Shape squares_;
  RowTiles tiles_;
  int64_t bands_ = 1;
  int64_t blocks_ = 1;
  int64_t band_squares_ = 0;
  /// Scratch: [points, squares, channels], [squares, points, lanes], and one square's results.
  int pixels_ = 0;
  int sums_ = 0;
  int results_ = 0;
};

}  // namespace

const ir::OpDef kWinogradDot{.name = "winograd_dot",
                             .infer = infer_winograd_dot,
                             .precision_class = ir::PrecisionClass::Product};

Value by_winograd(const Value& patches, const Value& filters,
                  const std::function<Value(const Value&)>& pack) {
  const int64_t batch_axes = filters.rank() - 2;
  const Shape& shape = patches.shape();
  const int64_t channels = shape.back();
  if (patches.dtype() != DType::F32 || patches.rank() < batch_axes + 5 ||
      shape.end()[-3] != kWindow || shape.end()[-2] != kWindow ||
      filters.extent(-2) != channels * kWindow * kWindow || channels > kMostChannels ||
      std::min(channels, filters.extent(-1)) < kFewestChannels) {
    return {};
  }
  const int64_t height = shape.end()[-5];
  const int64_t width = shape.end()[-4];
  const int64_t images = element_count({shape.begin() + batch_axes, shape.end() - 5});
  const int64_t squares = images * divide_up(height, kSquare) * divide_up(width, kSquare);
  if (std::min(height, width) < kSide ||
      squares < (compiler::is_weight(filters) ? kFewestSquares : kFewestSquaresToTransform)) {
    return {};
  }
  // A step to the next window must be a step within one.
  const std::optional<compiler::StridedView> view = strides_of(patches);
  if (!view || view->strides.end()[-5] != view->strides.end()[-3] ||
      view->strides.end()[-4] != view->strides.end()[-2]) {
    return {};
  }
  const auto with_depths = [&](const Value& x, const Shape& depths) {
    return reshape(x, ops::replace_axes(filters.shape(), batch_axes, 1, depths));
  };
  const Value plain = with_depths(filters, {kWindow, kWindow, channels});
  const Value transformed = transform_filters(transform_filters(plain, batch_axes), batch_axes + 1);
  const int64_t image_axes = patches.rank() - 5 - batch_axes;
  return ir::apply(kWinogradDot,
                   {reshape(patches, ops::replace_axes(shape, batch_axes, image_axes, {images})),
                    pack(with_depths(transformed, {kPoints * channels})), plain});
}

void schedule_winograd(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  Winograd(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
