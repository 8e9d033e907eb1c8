// Lanes are channels, so b and c are scalars and y needs no sum across lanes. A block of channels
// passes through a chunk of steps one state element at a time: that element stays in registers, and
// the chunk's operands in the first-level cache.
#pragma once

#include <algorithm>
#include <bit>

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/selective_scan.hpp"
#include "kernel/math.hpp"
#include "kernel/math_support.hpp"

namespace adjoin::cpu {

struct ScanTiling {
  /// A block has one register of channels for every so many that the processor has.
  static constexpr int kRegistersPerVector = 8;
  /// Keeps the rows of a chunk's seven arrays within the first-level cache.
  static constexpr int64_t kMostRowBytes = 128;
  static constexpr int64_t kUsualChunk = 32;
  static constexpr int64_t kLongestChunk = 128;
  /// Wider slices mean less to sum afterwards, and fewer tasks.
  static constexpr int64_t kUsualSliceChannels = 128;
  static constexpr int64_t kEnoughTasks = 24;

  ScanTiling(const nn::ScanExtents& extents, DType dtype, const Target& target) {
    const int64_t channels = extents.group_channels();
    const int64_t registers = target.vector_registers / kRegistersPerVector;
    const int64_t widest =
        std::min(registers * target.lanes(dtype), kMostRowBytes / size_bytes(dtype));
    width = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min(channels, widest))));
    lanes = std::min(width, target.lanes(dtype));
    blocks = divide_up(channels, width);
    chunk = std::min(extents.length,
                     std::clamp(divide_up(extents.state, 2), kUsualChunk, kLongestChunk));
    chunks = divide_up(extents.length, chunk);
    const int64_t spare = extents.batch * extents.groups * blocks / kEnoughTasks;
    slice =
        std::max(std::min(spare, kUsualSliceChannels / width), divide_up(2 * extents.state, width));
    slices = divide_up(blocks, slice);
  }

  /// The channels in a register, and in a block.
  int lanes;
  int width;
  /// The blocks of a group, and of a slice.
  int64_t blocks;
  int64_t slice;
  int64_t slices;
  /// The steps between checkpoints.
  int64_t chunk;
  int64_t chunks;
};

/// What both directions of a selective scan do with a block's chunk.
class BlockScan : protected compiler::ScanKernel {
 protected:
  using Variable = kernel::Variable;

  /// Updates of a state element that are worth a task.
  static constexpr int64_t kUpdatesPerTask = 1 << 14;

  BlockScan(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : ScanKernel(builder, fusion),
        tiling_(extents_, dtype_, target),
        bits_(kernel::format_of(zeros(1)).signed_bits),
        rates_(rows(tiling_.chunk)),
        inputs_(rows(tiling_.chunk)),
        b_(scratch(tiling_.chunk * extents_.state)),
        c_(scratch(tiling_.chunk * extents_.state)),
        kept_(builder.allocate(kernel::Buffer::Space::Private, bits_, tiling_.chunk)) {}

  int scratch(int64_t elements) const {
    return builder_.allocate(kernel::Buffer::Space::Private, dtype_, elements);
  }
  /// A row has an element for each channel of a block. Those past the group's end are zeros.
  int rows(int64_t count) const { return scratch(count * tiling_.width); }
  Index row(const Index& number, int lanes) const {
    return (number * tiling_.width) + builder_.lanes(lanes);
  }
  Index row(const Index& number) const { return row(number, tiling_.width); }

  /// Runs `body` for each of `parts` of each group, as tasks.
  void for_each_part(int64_t parts, const std::function<void(const Index&)>& body) {
    const Shape grid = {extents_.batch, extents_.groups, parts};
    const int64_t updates = extents_.length * extents_.state * extents_.group_channels() / parts;
    parallel_loop(builder_, element_count(grid), divide_up(kUpdatesPerTask, updates),
                  [&](const Index& item) {
                    const Position place = kernel::unflatten(item, grid);
                    batch_ = place[0];
                    group_ = place[1];
                    body(place[2]);
                  });
  }

  /// Cuts `extent` into pieces of `size`, and gives `body` the size that `piece` has.
  void with_size(const Index& piece, int64_t extent, int size,
                 const std::function<void(int)>& body) const {
    const Expr is_whole = builder_.inside(piece, extent / size);
    builder_.when(is_whole, [&] { body(size); });
    if (extent % size == 0) return;
    builder_.when(logical_not(is_whole), [&] { body(static_cast<int>(extent % size)); });
  }

  Index first_channel(const Index& block) const {
    return (group_ * extents_.group_channels()) + (block * tiling_.width);
  }

  /// Gives `body` the running block's channels, as a vector of `lanes`.
  void with_channels(const std::function<void(const Index& channels, int lanes)>& body) const {
    with_size(block_, extents_.group_channels(), tiling_.width,
              [&](int lanes) { body(first_channel(block_) + builder_.lanes(lanes), lanes); });
  }

  void fill(int buffer, const Index& number, int lanes, Expr values) const {
    if (lanes < tiling_.width) builder_.store(buffer, row(number), zeros(1));
    builder_.store(buffer, row(number, lanes), values);
  }

  using Source = std::function<Expr(const Index& number, const Index& channels)>;

  /// Fills `count` rows of `buffer` from `first` on.
  void pack(int buffer, const Index& first, const Index& count, const Source& source) const {
    with_channels([&](const Index& channels, int lanes) {
      builder_.loop(0, count,
                    [&](const Index& i) { fill(buffer, first + i, lanes, source(i, channels)); });
    });
  }

  /// For an operand of [batch, channels, state].
  void pack_state(int buffer, const Index& first, std::size_t operand) const {
    pack(buffer, first, extents_.state, [&](const Index& n, const Index& channels) {
      return read(operand, {batch_, channels, n});
    });
  }

  void unpack_state(int buffer, const Index& first, std::size_t result) const {
    with_channels([&](const Index& channels, int lanes) {
      builder_.loop(0, extents_.state, [&](const Index& n) {
        write(result, {batch_, channels, n}, builder_.load(buffer, row(first + n, lanes)));
      });
    });
  }

  /// Element `n` in the checkpoint before `chunk`. A block of `lanes` channels lies together.
  Position checkpoint_at(const Index& chunk, const Index& n, int lanes) const {
    return {batch_, chunk,
            (first_channel(block_) * extents_.state) + (n * lanes) + builder_.lanes(lanes)};
  }

  /// Packs what all channels of the group share.
  void start_chunk(const Index& chunk) {
    start_ = chunk * tiling_.chunk;
    steps_ = builder_.min(Index(extents_.length) - start_, tiling_.chunk);
    builder_.loop(0, steps_, [&](const Index& t) {
      builder_.loop(0, divide_up(extents_.state, tiling_.lanes), [&](const Index& piece) {
        with_size(piece, extents_.state, tiling_.lanes, [&](int lanes) {
          const Index n = (piece * tiling_.lanes) + builder_.lanes(lanes);
          builder_.store(b_, shared(t, n), read(At::kB, {batch_, start_ + t, group_, n}));
          builder_.store(c_, shared(t, n), read(At::kC, {batch_, start_ + t, group_, n}));
        });
      });
      if (!has_resets_) return;
      const Expr none = builder_.constant({bits_}, 0);
      builder_.store(kept_, t, select(fetch(At::kResets, {batch_, start_ + t}), none, -1));
    });
  }

  Index shared(const Index& t, const Index& n) const { return (t * extents_.state) + n; }

  /// One loop, so that the two operands' misses of the cache overlap.
  void pack_steps() const {
    with_channels([&](const Index& channels, int lanes) {
      builder_.loop(0, steps_, [&](const Index& t) {
        const Position at = {batch_, start_ + t, channels};
        const Expr delta = read(At::kDelta, at);
        fill(rates_, t, lanes, rate_of(delta));
        fill(inputs_, t, lanes, delta * read(At::kX, at));
      });
    });
  }

  /// Each channel's greatest magnitude in `count` rows. As integers, NaN is the greatest of all.
  Expr peak(int buffer, const Index& first, const Index& count) const {
    const Variable most(builder_.constant({bits_, tiling_.width}, 0));
    builder_.loop(0, count, [&](const Index& i) {
      most.set(max(most.get(), bitcast(abs(builder_.load(buffer, row(first + i))), bits_)));
    });
    return bitcast(most.get(), dtype_);
  }

  /// Whether every exponent of the chunk suits `exp2_of_moderate`, given the rows of `a`.
  Expr is_moderate(int a, const Index& first) const {
    const Expr most = peak(rates_, 0, steps_) * peak(a, first, extents_.state);
    const Expr is_small = most <= kernel::greatest_moderate_exponent(dtype_);
    return equal(reduce_lanes(select(is_small, zeros(1), 1), std::plus<>()), 0);
  }

  int registers() const { return tiling_.width / tiling_.lanes; }
  /// One register of a row.
  Index part(const Index& number, int position) const {
    return row(number, tiling_.lanes) + (int64_t{position} * tiling_.lanes);
  }

  /// `x`, or zeros if the state is reset at step `t`.
  Expr unless_reset(Expr x, const Index& t) const {
    return has_resets_ ? bitcast(bitcast(x, bits_) & builder_.load(kept_, t), dtype_) : x;
  }

  /// Takes element `n` of the state through the chunk, and shows `visit` each step's decay and
  /// state.
  Expr advance(Expr state, Expr a, const Index& n, Expr is_moderate,
               const std::function<void(const Index& t, Expr decay, Expr state)>& visit) const {
    const Variable current(state);
    const auto walk = [&](Expr (*exp2)(Expr)) {
      builder_.loop(0, steps_, [&](const Index& t) {
        const Expr decay = exp2(builder_.load(rates_, row(t)) * a);
        const Expr input = builder_.load(inputs_, row(t)) * builder_.load(b_, shared(t, n));
        const Expr next = fma(decay, unless_reset(current.get(), t), input);
        current.set(next);
        visit(t, decay, next);
      });
    };
    builder_.when(is_moderate, [&] { walk(kernel::exp2_of_moderate); });
    builder_.when(logical_not(is_moderate), [&] { walk(kernel::exp2_or_zero); });
    return current.get();
  }

  /// A block's steps lie too far apart for the processor to foresee. So each state element of one
  /// chunk fetches a few steps of the next, which starts at `start` in `block`.
  void prefetch(std::initializer_list<const compiler::StridedView*> views, const Index& n,
                const Index& start, const Index& block) const {
    const int64_t share = divide_up(tiling_.chunk, extents_.state);
    builder_.loop(0, share, [&](const Index& i) {
      for (const compiler::StridedView* view : views) {
        if (view == nullptr || view->strides[2] != 1 || view->strides[1] == 0) continue;
        const Index first = view->at({batch_, start + (n * share) + i, first_channel(block)});
        const int64_t line = kCacheLineBytes / size_bytes(view->type.dtype);
        for (int64_t at = 0; at < tiling_.width; at += line) {
          builder_.prefetch(view->buffer, first + at);
        }
      }
    });
  }

  ScanTiling tiling_;
  DType bits_;
  /// A row for each step of the chunk: delta / ln 2, and delta * x.
  int rates_;
  int inputs_;
  int b_;
  int c_;
  /// For each step: no bits if it resets the state, and otherwise all.
  int kept_;
  Index batch_;
  Index group_;
  Index block_;
  Index start_;
  Index steps_;
};

}  // namespace adjoin::cpu
