// A thread keeps a few state elements of one channel in registers, and a workgroup walks a tile of
// channels through all steps. The steps' operands pass through shared memory a stage at a time, and
// the next stage is on its way from the device's memory meanwhile.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "backends/gpu/scan_tiling.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/selective_scan.hpp"
#include "kernel/math.hpp"

namespace adjoin::gpu {

/// What both directions of a selective scan do with a tile's steps.
class TileScan : protected compiler::ScanKernel {
 protected:
  using Builder = kernel::Builder;
  using Index = kernel::Index;
  using Position = kernel::Position;
  using Variable = kernel::Variable;
  using Space = kernel::Buffer::Space;

  /// What a thread holds after its subgroup has summed a list: the sums from number `first` on.
  struct Sums {
    std::vector<Expr> values;
    Index first;
    /// False in all but one of the threads that hold the same sums.
    Expr is_owner;
  };

  /// A vector of a stage that this thread brings to shared memory.
  struct Piece {
    Index step;
    /// A channel of the tile, or a state element.
    Index column;
    Index slot;
    int lanes = 1;
    Expr is_real;
  };

  /// An operand on its way to shared memory.
  struct Feed {
    std::size_t operand = 0;
    std::vector<Piece> pieces;
    std::vector<Variable> held;
    int buffer = 0;
  };

  TileScan(Builder& builder, const compiler::Fusion& fusion, const Target& target, bool is_forward)
      : ScanKernel(builder, fusion),
        tiling_(extents_, dtype_, !is_forward || has_checkpoints(), target),
        stage_(is_forward ? tiling_.stage : tiling_.run),
        neighbours_(tiling_.subgroup / tiling_.sharers),
        thread_(builder.threads(tiling_.threads)),
        column_((thread_ / tiling_.subgroup * neighbours_) + (thread_ % neighbours_)),
        sharer_(thread_ / neighbours_ % tiling_.sharers),
        x_(by_channel(At::kX)),
        delta_(by_channel(At::kDelta)),
        b_(by_element(At::kB)),
        c_(by_element(At::kC)) {
    if (has_resets_) resets_ = along_steps(At::kResets, 1);
    const Shape grid = {extents_.batch, extents_.groups,
                        is_forward ? tiling_.tiles : tiling_.slices()};
    const Position place = kernel::unflatten(builder.tasks(element_count(grid)), grid);
    batch_ = place[0];
    group_ = place[1];
    part_ = place[2];
  }

  int shared(int64_t elements) const { return builder_.allocate(Space::Shared, dtype_, elements); }
  int channel_array() const {
    return shared(int64_t{ScanTiling::pitch(stage_)} * tiling_.channels());
  }

  // Staging

  Feed make_feed(std::size_t operand, int64_t elements, int64_t count, int lanes,
                 const std::function<Piece(const Index&)>& piece_at) const {
    Feed feed{operand, {}, {}, shared(elements)};
    for (int64_t first = 0; first < count; first += tiling_.threads) {
      const Share share(builder_, thread_ + first, count);
      Piece& piece = feed.pieces.emplace_back(piece_at(share.item));
      piece.lanes = lanes;
      piece.is_real = share.is_real;
      feed.held.emplace_back(builder_.constant({fusion_.operands[operand].type.dtype, lanes}, 0));
    }
    return feed;
  }

  /// The longest vectors along `extent` that leave no thread idle among `total` elements.
  int lanes_for(int64_t extent, int64_t total) const {
    const int64_t each = std::clamp<int64_t>(total / tiling_.threads, 1, ScanTiling::kVectorLanes);
    return lanes_dividing(extent, static_cast<int>(std::bit_floor(static_cast<unsigned>(each))));
  }

  /// Each column's steps lie together, so that one load gives a thread several.
  Feed along_steps(std::size_t operand, int64_t columns) const {
    const int lanes = lanes_for(stage_, stage_ * columns);
    const int pitch = ScanTiling::pitch(stage_);
    return make_feed(operand, pitch * columns, stage_ * columns / lanes, lanes,
                     [&](const Index& i) {
                       const Index step = (i / columns * lanes) + builder_.lanes(lanes);
                       return Piece{step, i % columns, (i % columns * pitch) + step};
                     });
  }

  Feed by_channel(std::size_t operand) const { return along_steps(operand, tiling_.channels()); }

  Feed by_element(std::size_t operand) const {
    const int64_t total = int64_t{stage_} * tiling_.state();
    const int lanes = lanes_for(tiling_.state(), total);
    return make_feed(operand, total, total / lanes, lanes, [&](const Index& i) {
      const int across = tiling_.state() / lanes;
      const Index lane = builder_.lanes(lanes);
      return Piece{i / across, (i % across * lanes) + lane, (i * lanes) + lane};
    });
  }

  Index in_group(const Index& column) const { return (tile_ * tiling_.channels()) + column; }
  Expr is_channel(const Index& column) const {
    return builder_.inside(in_group(column), extents_.group_channels());
  }
  /// Safe to read, even for a column past the group's end.
  Index channel_of(const Index& column) const {
    return (group_ * extents_.group_channels()) +
           in_group(column).confined(extents_.group_channels());
  }

  static bool is_by_element(const Feed& feed) {
    return feed.operand == At::kB || feed.operand == At::kC;
  }
  bool is_resets(const Feed& feed) const { return has_resets_ && feed.operand == At::kResets; }

  /// Starts to load the stage at `start`. Nothing waits for it until `arrived`.
  void request(const Feed& feed, const Index& start) const {
    for (std::size_t i = 0; i < feed.pieces.size(); ++i) {
      const Piece& piece = feed.pieces[i];
      Position at = {batch_, (start + piece.step).confined(extents_.length)};
      if (is_by_element(feed)) {
        at.insert(at.end(), {group_, piece.column.confined(extents_.state)});
      } else if (!is_resets(feed)) {
        at.push_back(channel_of(piece.column));
      }
      feed.held[i].set(fetch(feed.operand, at));
    }
  }

  /// Piece `i` of the stage at `start`, with zeros wherever the operand has ended.
  Expr arrived(const Feed& feed, std::size_t i, const Index& start) const {
    const Piece& piece = feed.pieces[i];
    const Expr is_column = is_by_element(feed) ? builder_.inside(piece.column, extents_.state)
                                               : is_channel(piece.column);
    return select(builder_.inside(start + piece.step, extents_.length) & is_column,
                  widened(feed.held[i].get()), 0);
  }

  void place(int buffer, const Piece& piece, Expr value) const {
    builder_.when(piece.is_real, [&] { builder_.store(buffer, piece.slot, value); });
  }

  void deliver(const Feed& feed, const Index& start, int buffer) const {
    for (std::size_t i = 0; i < feed.pieces.size(); ++i) {
      place(buffer, feed.pieces[i], arrived(feed, i, start));
    }
  }

  void request_stage(const Index& start) const {
    for (const Feed* feed : {&x_, &delta_, &b_, &c_}) request(*feed, start);
    if (resets_) request(*resets_, start);
  }

  /// Leaves delta * x in the buffer of x, and the rate in that of delta.
  void deliver_stage(const Index& start) const {
    for (std::size_t i = 0; i < x_.pieces.size(); ++i) {
      const Expr delta = arrived(delta_, i, start);
      place(x_.buffer, x_.pieces[i], delta * arrived(x_, i, start));
      place(delta_.buffer, x_.pieces[i], rate_of(delta));
    }
    for (const Feed* feed : {&b_, &c_}) deliver(*feed, start, feed->buffer);
    if (resets_) deliver(*resets_, start, resets_->buffer);
  }

  // Steps. A run starts at step `first` of the stage.

  Index elements() const { return (sharer_ * tiling_.elements) + builder_.lanes(tiling_.elements); }
  Index channel_slot(const Index& step) const {
    return (column_ * ScanTiling::pitch(stage_)) + step;
  }

  /// A lane for each step of the run.
  Expr channel_run(int buffer, const Index& first) const {
    return builder_.load(buffer, channel_slot(first + builder_.lanes(tiling_.run)));
  }
  Expr elements_at(const Feed& feed, const Index& step) const {
    return builder_.load(feed.buffer, (step * tiling_.state()) + elements());
  }
  /// For `unless_reset`.
  Expr resets_of_run(const Index& first) const {
    return resets_ ? builder_.load(resets_->buffer, first + builder_.lanes(tiling_.run)) : Expr();
  }
  static Expr unless_reset(Expr x, Expr resets, int t) {
    return resets ? select(equal(extract(resets, t), 0), x, 0) : x;
  }

  /// This thread's elements of an operand of [batch, channels, state].
  Expr read_elements(std::size_t operand) const {
    const Expr all =
        read(operand, {batch_, channel_of(column_), elements().confined(extents_.state)});
    return splat(select(is_channel(column_) & builder_.inside(elements(), extents_.state), all, 0),
                 tiling_.elements);
  }

  void write_elements(std::size_t result, Expr values) const {
    if (tiling_.state() == extents_.state) {
      builder_.when(is_channel(column_),
                    [&] { write(result, {batch_, channel_of(column_), elements()}, values); });
      return;
    }
    for (int i = 0; i < tiling_.elements; ++i) {
      const Index n = (sharer_ * tiling_.elements) + i;
      builder_.when(is_channel(column_) & builder_.inside(n, extents_.state),
                    [&] { write(result, {batch_, channel_of(column_), n}, extract(values, i)); });
    }
  }

  Position checkpoint_at(const Index& number) const {
    return {batch_, number, sharer_, channel_of(column_), builder_.lanes(tiling_.elements)};
  }

  /// Takes `state` through `count` steps of a run, and shows `visit` each step's decay and state.
  Expr advance(Expr state, const Index& first, int count,
               const std::function<void(int t, Expr decay, Expr state)>& visit) const {
    const Expr rates = channel_run(delta_.buffer, first);
    const Expr inputs = channel_run(x_.buffer, first);
    const Expr resets = resets_of_run(first);
    for (int t = 0; t < count; ++t) {
      const Expr rate = extract(rates, t);
      // Steps past the end have a rate of 0, and must change nothing even if `a` is infinite.
      // Opcode::Exp2 is faster, but low on average, and a state would collect that at every step.
      const Expr decay = kernel::exp2_or_zero(times(rate, a_));
      const Expr input = extract(inputs, t) * elements_at(b_, first + t);
      state = fma(decay, unless_reset(state, resets, t), input);
      if (visit) visit(t, decay, state);
    }
    return state;
  }

  Expr dot(Expr a, Expr b) const {
    Expr sum = times(extract(a, 0), extract(b, 0));
    for (int i = 1; i < tiling_.elements; ++i) sum = times_plus(extract(a, i), extract(b, i), sum);
    return sum;
  }

  /// Sums each of `values` over the threads that differ in the bits from `low` up to `high`. While
  /// the list can be halved, partners trade halves, so a sum costs about one exchange in all.
  Sums sum_across(std::vector<Expr> values, int low, int high) const {
    Sums sums{std::move(values), 0, builder_.constant({DType::Bool}, 1)};
    std::vector<Expr>& list = sums.values;
    for (int mask = high / 2; mask >= low; mask /= 2) {
      const Index bit = thread_ / mask % 2;
      const Expr is_lower = equal(builder_.value(bit), 0);
      if (list.size() % 2 != 0) {
        for (Expr& value : list) value = value + subgroup_exchange(value, mask);
        sums.is_owner = sums.is_owner & is_lower;
        continue;
      }
      const int64_t half = std::ssize(list) / 2;
      for (int64_t i = 0; i < half; ++i) {
        const Expr given = select(is_lower, list[i + half], list[i]);
        list[i] = select(is_lower, list[i], list[i + half]) + subgroup_exchange(given, mask);
      }
      list.resize(half);
      sums.first = sums.first + (bit * half);
    }
    return sums;
  }

  Sums sum_over_state(std::vector<Expr> values) const {
    return sum_across(std::move(values), neighbours_, tiling_.subgroup);
  }

  /// Runs `body` for each of the run's steps whose sum this thread holds.
  void for_own_steps(const Sums& sums, const Index& start,
                     const std::function<void(int i, const Position& at)>& body) const {
    for (int i = 0; i < std::ssize(sums.values); ++i) {
      const Index step = start + sums.first + i;
      builder_.when(sums.is_owner & is_channel(column_) & builder_.inside(step, extents_.length),
                    [&] { body(i, {batch_, step, channel_of(column_)}); });
    }
  }

  ScanTiling tiling_;
  int stage_;
  /// The channels of a subgroup. Neighbouring threads have neighbouring channels.
  int neighbours_;
  Index thread_;
  /// This thread's channel in the tile, and its place among those that share the channel.
  Index column_;
  Index sharer_;
  Feed x_;
  Feed delta_;
  Feed b_;
  Feed c_;
  std::optional<Feed> resets_;
  Index batch_;
  Index group_;
  /// The workgroup's tile or slice.
  Index part_;
  Index tile_;
  Expr a_;
};

}  // namespace adjoin::gpu
