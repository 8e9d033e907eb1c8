#include "backends/cpu/schedules/selective_scan.hpp"

#include "backends/cpu/schedules/block_scan.hpp"
#include "backends/cpu/schedules/square.hpp"

namespace adjoin::cpu {
namespace {

/// A task is one block.
class Forward : BlockScan {
 public:
  Forward(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : BlockScan(builder, fusion, target),
        a_(rows(extents_.state)),
        state_(rows(extents_.state)),
        y_(rows(tiling_.chunk)) {}

  void emit() {
    for_each_part(tiling_.blocks, [&](const Index& block) {
      block_ = block;
      pack_state(a_, 0, At::kA);
      pack_state(state_, 0, At::kState);
      builder_.loop(0, tiling_.chunks, [&](const Index& chunk) {
        if (has_checkpoints()) save(chunk);
        start_chunk(chunk);
        run_chunk();
      });
      unpack_state(state_, 0, final_state());
    });
  }

 private:
  void save(const Index& chunk) const {
    with_channels([&](const Index& /*channels*/, int lanes) {
      builder_.loop(0, extents_.state, [&](const Index& n) {
        write(checkpoints(), checkpoint_at(chunk, n, lanes), builder_.load(state_, row(n, lanes)));
      });
    });
  }

  void run_chunk() const {
    pack_steps();
    const Expr moderate = is_moderate(a_, 0);
    if (has_y())
      builder_.loop(0, steps_, [&](const Index& t) { builder_.store(y_, row(t), zeros(1)); });
    builder_.loop(0, extents_.state, [&](const Index& n) {
      prefetch({&fusion_.operands[At::kX], &fusion_.operands[At::kDelta],
                has_y() ? &fusion_.results.front() : nullptr},
               n, start_ + tiling_.chunk, block_);
      const auto add_to_y = [&](const Index& t, Expr /*decay*/, Expr state) {
        if (!has_y()) return;
        builder_.store(y_, row(t),
                       fma(state, builder_.load(c_, shared(t, n)), builder_.load(y_, row(t))));
      };
      const Expr state = builder_.load(state_, row(n));
      builder_.store(state_, row(n),
                     advance(state, builder_.load(a_, row(n)), n, moderate, add_to_y));
    });
    if (!has_y()) return;
    with_channels([&](const Index& channels, int lanes) {
      builder_.loop(0, steps_, [&](const Index& t) {
        write(0, {batch_, start_ + t, channels}, builder_.load(y_, row(t, lanes)));
      });
    });
  }

  int a_;
  int state_;
  int y_;
};

/// A task is one slice. From the last chunk to the first, it finds each element's states again from
/// the checkpoint, and then walks them backward.
class Backward : BlockScan {
 public:
  Backward(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : BlockScan(builder, fusion, target),
        a_(rows(tiling_.slice * extents_.state)),
        a_sums_(rows(tiling_.slice * extents_.state)),
        cotangents_(rows(tiling_.slice * extents_.state)),
        checkpoint_(rows(extents_.state)),
        decays_(rows(tiling_.chunk)),
        states_(rows(tiling_.chunk + 1)),
        y_cotangents_(rows(tiling_.chunk)),
        input_sums_(rows(tiling_.chunk)),
        delta_sums_(rows(tiling_.chunk)),
        b_sums_(scratch(lane_sums())),
        c_sums_(scratch(lane_sums())),
        witnesses_(rows(1)) {}

  void emit() {
    for_each_part(tiling_.slices, [&](const Index& slice) {
      slice_ = slice;
      builder_.store(witnesses_, row(0), zeros(1));
      run_slice();
      const Expr total = reduce_lanes(builder_.load(witnesses_, row(0)), std::plus<>());
      is_careful_ = true;
      builder_.when(not_equal(total, total), [&] { run_slice(); });
      is_careful_ = false;
    });
  }

 private:
  int64_t lane_sums() const {
    return round_up(extents_.state, tiling_.lanes) * tiling_.chunk * tiling_.lanes;
  }
  /// In `b_sums_` or `c_sums_`.
  Index lane_sum(const Index& t, const Index& n) const {
    return (((n * tiling_.chunk) + t) * tiling_.lanes) + builder_.lanes(tiling_.lanes);
  }

  /// Gives `result` back, and remembers if it is NaN.
  Expr witnessed(Expr result) const {
    const Index at = row(0, result.lanes());
    if (!is_careful_) builder_.store(witnesses_, at, builder_.load(witnesses_, at) + result);
    return result;
  }

  /// `body` gets the block's first row in the buffers that the whole slice keeps.
  void for_each_block(const std::function<void(const Index& first)>& body) {
    const Index first = slice_ * tiling_.slice;
    blocks_ = builder_.min(Index(tiling_.blocks) - first, tiling_.slice);
    builder_.loop(0, blocks_, [&](const Index& i) {
      block_ = first + i;
      body(i * extents_.state);
    });
  }

  void run_slice() {
    builder_.loop(0, lane_sums() / tiling_.lanes, [&](const Index& i) {
      for (const int sums : {b_sums_, c_sums_}) builder_.store(sums, lane_sum(i, 0), zeros(1));
    });
    for_each_block([&](const Index& first) {
      pack_state(a_, first, At::kA);
      pack_state(cotangents_, first, state_cotangent());
      builder_.loop(0, extents_.state,
                    [&](const Index& n) { builder_.store(a_sums_, row(first + n), zeros(1)); });
    });
    builder_.loop(0, tiling_.chunks, [&](const Index& done) {
      const Index chunk = Index(tiling_.chunks - 1) - done;
      start_chunk(chunk);
      for_each_block([&](const Index& first) { run_chunk(chunk, first); });
      finish_sums(b_sums_, At::kB);
      finish_sums(c_sums_, At::kC);
    });
    for_each_block([&](const Index& first) {
      builder_.loop(first, first + extents_.state, [&](const Index& n) {
        witnessed(builder_.load(cotangents_, row(n)));
        builder_.store(a_sums_, row(n), witnessed(from_rates(builder_.load(a_sums_, row(n)))));
      });
      unpack_state(a_sums_, first, At::kA);
      unpack_state(cotangents_, first, At::kState);
    });
  }

  void run_chunk(const Index& chunk, const Index& first) const {
    pack_steps();
    pack(y_cotangents_, 0, steps_, [&](const Index& t, const Index& channels) {
      return read(y_cotangent(), {batch_, start_ + t, channels});
    });
    pack(checkpoint_, 0, extents_.state, [&](const Index& n, const Index& channels) {
      return read(At::kState, checkpoint_at(chunk, n, builder_.value(channels).lanes()));
    });
    builder_.loop(0, steps_, [&](const Index& t) {
      for (const int sums : {input_sums_, delta_sums_}) builder_.store(sums, row(t), zeros(1));
    });

    const Expr moderate =
        is_careful_ ? builder_.constant({DType::Bool}, 0) : is_moderate(a_, first);
    builder_.loop(0, extents_.state, [&](const Index& n) {
      prefetch_next(chunk, n);
      recompute(n, builder_.load(a_, row(first + n)), moderate);
      walk_back(n, first + n);
    });

    with_channels([&](const Index& channels, int lanes) {
      builder_.loop(0, steps_, [&](const Index& t) {
        const Position at = {batch_, start_ + t, channels};
        const Expr of_input = builder_.load(input_sums_, row(t, lanes));
        const Expr of_decay = builder_.load(delta_sums_, row(t, lanes));
        write(At::kX, at, witnessed(times(of_input, read(At::kDelta, at))));
        write(At::kDelta, at, witnessed(times_plus(of_input, read(At::kX, at), of_decay)));
      });
    });
  }

  /// The slice's next block, or else its first block in the chunk before.
  void prefetch_next(const Index& chunk, const Index& n) const {
    const Index first = slice_ * tiling_.slice;
    const Expr is_last = equal(builder_.value(block_ + 1), builder_.value(first + blocks_));
    const Index wraps = builder_.index(is_last, {0, 1});
    const Index block =
        builder_.index(select(is_last, builder_.value(first), builder_.value(block_ + 1)),
                       {0, tiling_.blocks - 1});
    prefetch(
        {&fusion_.operands[At::kX], &fusion_.operands[At::kDelta], &fusion_.operands[y_cotangent()],
         &fusion_.results[At::kX], &fusion_.results[At::kDelta]},
        n, (chunk - wraps) * tiling_.chunk, block);
    const compiler::StridedView& saved = fusion_.operands[At::kState];
    const Index at = (first_channel(block) * extents_.state) + (n * tiling_.width);
    for (int64_t i = 0; i < tiling_.width; i += kCacheLineBytes / size_bytes(dtype_)) {
      builder_.prefetch(saved.buffer, saved.at({batch_, chunk - wraps, at + i}));
    }
  }

  /// Keeps element `n`'s decays and states, and adds its part to the gradient of c.
  void recompute(const Index& n, Expr a, Expr moderate) const {
    const Expr saved = builder_.load(checkpoint_, row(n));
    builder_.store(states_, row(0), saved);
    advance(saved, a, n, moderate, [&](const Index& t, Expr decay, Expr state) {
      builder_.store(decays_, row(t), decay);
      builder_.store(states_, row(t + 1), state);
      Expr sum = builder_.load(c_sums_, lane_sum(t, n));
      for (int i = 0; i < registers(); ++i) {
        sum = times_plus(builder_.load(y_cotangents_, part(t, i)),
                         builder_.load(states_, part(t + 1, i)), sum);
      }
      builder_.store(c_sums_, lane_sum(t, n), sum);
    });
  }

  /// `kept` is the element's row in the buffers that the whole slice keeps.
  void walk_back(const Index& n, const Index& kept) const {
    std::vector<Variable> cotangents;
    std::vector<Variable> a_sums;
    for (int i = 0; i < registers(); ++i) {
      cotangents.emplace_back(builder_.load(cotangents_, part(kept, i)));
      a_sums.emplace_back(zeros(tiling_.lanes));
    }
    builder_.loop(0, steps_, [&](const Index& done) {
      const Index t = steps_ - 1 - done;
      const Expr b = builder_.load(b_, shared(t, n));
      const Expr c = builder_.load(c_, shared(t, n));
      Expr b_sum = builder_.load(b_sums_, lane_sum(t, n));
      for (int i = 0; i < registers(); ++i) {
        const auto at = [&](int buffer) { return builder_.load(buffer, part(t, i)); };
        const Expr of_state = times_plus(at(y_cotangents_), c, cotangents[i].get());
        b_sum = times_plus(of_state, at(inputs_), b_sum);
        builder_.store(input_sums_, part(t, i), times_plus(of_state, b, at(input_sums_)));
        const Expr of_earlier = unless_reset(times(of_state, at(decays_)), t);
        const Expr of_exponent = times(of_earlier, at(states_));
        const Expr a = builder_.load(a_, part(kept, i));
        builder_.store(delta_sums_, part(t, i), times_plus(of_exponent, a, at(delta_sums_)));
        a_sums[i].set(times_plus(of_exponent, at(rates_), a_sums[i].get()));
        cotangents[i].set(of_earlier);
      }
      builder_.store(b_sums_, lane_sum(t, n), b_sum);
    });
    for (int i = 0; i < registers(); ++i) {
      const Index at = part(kept, i);
      builder_.store(cotangents_, at, cotangents[i].get());
      builder_.store(a_sums_, at, builder_.load(a_sums_, at) + a_sums[i].get());
    }
  }

  /// Writes the chunk's sums over the slice, and clears them.
  void finish_sums(int sums, std::size_t result) const {
    builder_.loop(0, divide_up(extents_.state, tiling_.lanes), [&](const Index& piece) {
      const Index first = piece * tiling_.lanes;
      with_size(piece, extents_.state, tiling_.lanes, [&](int lanes) {
        builder_.loop(0, steps_, [&](const Index& t) {
          std::vector<Expr> vectors(tiling_.lanes, zeros(tiling_.lanes));
          for (int i = 0; i < lanes; ++i) {
            vectors[i] = builder_.load(sums, lane_sum(t, first + i));
            builder_.store(sums, lane_sum(t, first + i), zeros(1));
          }
          // The decays are spent, and their memory cuts the vector to length.
          builder_.store(decays_, part(0, 0), witnessed(sums_of_lanes(vectors)));
          write(result, {batch_, slice_, start_ + t, group_, first + builder_.lanes(lanes)},
                builder_.load(decays_, row(0, lanes)));
        });
      });
    });
  }

  /// A row for each state element of each block of the slice.
  int a_;
  int a_sums_;
  int cotangents_;
  int checkpoint_;
  /// A row for each step. That of `states_` is the state before it.
  int decays_;
  int states_;
  int y_cotangents_;
  /// The cotangent of delta * x, and what delta's gets through the decays.
  int input_sums_;
  int delta_sums_;
  /// A register for each state element and step, whose lanes are yet to be summed.
  int b_sums_;
  int c_sums_;
  int witnesses_;
  Index slice_;
  Index blocks_;
};

}  // namespace

compiler::ScanCuts scan_cuts(const nn::ScanExtents& extents, DType dtype, const Target& target) {
  const ScanTiling tiling(extents, dtype, target);
  return {{extents.batch, tiling.chunks, extents.channels * extents.state}, tiling.slices};
}

void schedule_selective_scan(Builder& builder, const compiler::Fusion& fusion,
                             const Target& target) {
  if (fusion.anchor == &compiler::kScanForward) {
    Forward(builder, fusion, target).emit();
  } else {
    Backward(builder, fusion, target).emit();
  }
}

}  // namespace adjoin::cpu
