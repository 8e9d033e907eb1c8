#include "backends/gpu/selective_scan.hpp"

#include "backends/gpu/tile_scan.hpp"

namespace adjoin::gpu {
namespace {

/// A workgroup takes one tile.
class Forward : TileScan {
 public:
  Forward(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : TileScan(builder, fusion, target, true) {}

  void emit() {
    tile_ = part_;
    a_ = read_elements(At::kA);
    const Variable state(read_elements(At::kState));
    const int64_t stages = divide_up(extents_.length, stage_);
    const int64_t whole_runs = extents_.length / tiling_.run;
    const int64_t per_stage = stage_ / tiling_.run;
    request_stage(0);
    builder_.loop(0, stages, [&](const Index& stage) {
      builder_.barrier();
      deliver_stage(stage * stage_);
      builder_.barrier();
      if (stages > 1) request_stage(builder_.min(stage + 1, stages - 1) * stage_);
      const Index runs = extents_.length % stage_ == 0
                             ? Index(per_stage)
                             : builder_.min(Index(whole_runs) - (stage * per_stage), per_stage);
      builder_.loop(0, runs, [&](const Index& run) {
        state.set(run_steps(state.get(), stage * stage_, run * tiling_.run, tiling_.run));
      });
    });
    if (const auto rest = static_cast<int>(extents_.length % tiling_.run); rest > 0) {
      const int64_t last = (stages - 1) * stage_;
      state.set(run_steps(state.get(), last, extents_.length - rest - last, rest));
    }
    write_elements(final_state(), state.get());
  }

 private:
  Expr run_steps(Expr state, const Index& stage_start, const Index& first, int count) const {
    const Index start = stage_start + first;
    if (has_checkpoints()) {
      builder_.when(is_channel(column_) & builder_.inside(start % tiling_.interval, 1),
                    [&] { write(checkpoints(), checkpoint_at(start / tiling_.interval), state); });
    }
    if (!has_y()) return advance(state, first, count, nullptr);

    std::vector<Expr> parts(count);
    const Expr last = advance(state, first, count, [&](int t, Expr /*decay*/, Expr next) {
      // An infinite input turns the zeros past the state's end into NaN.
      const Expr real = select(builder_.inside(elements(), extents_.state), next, 0);
      parts[t] = dot(real, elements_at(c_, first + t));
    });
    const Sums y = sum_over_state(parts);
    for_own_steps(y, start, [&](int i, const Position& at) { write(0, at, y.values[i]); });
    return last;
  }
};

/// A workgroup takes the tiles of one slice in turn. From the last run to the first, it finds the
/// run's states again and walks them backward in registers.
class Backward : TileScan {
 public:
  Backward(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : TileScan(builder, fusion, target, false),
        runs_(divide_up(extents_.length, tiling_.run)),
        per_interval_(std::min(tiling_.interval / tiling_.run, runs_)),
        y_cotangents_(by_channel(y_cotangent())),
        xs_(channel_array()),
        deltas_(channel_array()),
        sums_(shared(2 * tiling_.sums_elements() * tiling_.subgroups())),
        starts_(per_interval_ > 1
                    ? builder.allocate(Space::Private, dtype_, per_interval_ * tiling_.elements)
                    : -1),
        saved_(zeros(tiling_.elements)),
        witness_(zeros(1)) {}

  void emit() {
    const int is_spoiled = shared(1);
    const Expr is_first = builder_.inside(thread_, 1);
    builder_.when(is_first, [&] { builder_.store(is_spoiled, 0, zeros(1)); });
    run_slice();
    builder_.when(not_equal(witness_.get(), witness_.get()),
                  [&] { builder_.store(is_spoiled, 0, constant_like(zeros(1), 1)); });
    builder_.barrier();
    is_careful_ = true;
    builder_.when(not_equal(builder_.load(is_spoiled, 0), 0), [&] { run_slice(); });
  }

 private:
  /// Gives `result` back, and remembers if it is NaN.
  Expr witnessed(Expr result) const {
    if (!is_careful_) witness_.set(witness_.get() + reduce_lanes(result, std::plus<>()));
    return result;
  }

  void run_slice() {
    const Index first = part_ * tiling_.slice;
    builder_.loop(0, builder_.min(Index(tiling_.tiles) - first, tiling_.slice),
                  [&](const Index& i) {
                    tile_ = first + i;
                    a_ = read_elements(At::kA);
                    const Variable cotangent(read_elements(state_cotangent()));
                    const Variable a_sum(zeros(tiling_.elements));
                    request_run(runs_ - 1);
                    builder_.loop(0, runs_, [&](const Index& done) {
                      const Index run = Index(runs_ - 1) - done;
                      const Index start = run * tiling_.run;
                      const Expr state = state_before(run);
                      deliver_stage(start);
                      deliver(y_cotangents_, start, y_cotangents_.buffer);
                      deliver(x_, start, xs_);
                      deliver(delta_, start, deltas_);
                      builder_.barrier();
                      // In a block of their own, the loads are not put off until their use.
                      builder_.when(builder_.inside(run - 1, runs_), [&] { request_run(run - 1); });
                      walk_back(state, start, cotangent, a_sum);
                      builder_.barrier();
                      finish_sums(start, i);
                    });
                    write_elements(At::kA, witnessed(from_rates(a_sum.get())));
                    write_elements(At::kState, witnessed(cotangent.get()));
                  });
  }

  void request_run(const Index& run) const {
    request_stage(run * tiling_.run);
    request(y_cotangents_, run * tiling_.run);
    if (per_interval_ == 1) saved_.set(read(At::kState, checkpoint_at(run)));
  }

  /// Checkpoints of a large state are several runs apart. On reaching one's last run, a thread
  /// walks forward from it, and keeps the state before each run.
  Expr state_before(const Index& run) const {
    const auto own = [&](Expr state) { return select(is_channel(column_), state, 0); };
    if (per_interval_ == 1) return own(saved_.get());
    const auto slot = [&](const Index& number) {
      return (number * tiling_.elements) + builder_.lanes(tiling_.elements);
    };
    const Index number = run / per_interval_;
    const Index last = run % per_interval_;
    const Expr is_last =
        equal(builder_.value(last), per_interval_ - 1) | equal(builder_.value(run), runs_ - 1);
    builder_.when(is_last, [&] {
      builder_.store(starts_, slot(0), own(read(At::kState, checkpoint_at(number))));
      request_stage(number * per_interval_ * tiling_.run);
      builder_.loop(0, last, [&](const Index& i) {
        const Index start = ((number * per_interval_) + i) * tiling_.run;
        deliver_stage(start);
        builder_.barrier();
        request_stage(start + tiling_.run);
        builder_.store(starts_, slot(i + 1),
                       advance(builder_.load(starts_, slot(i)), 0, tiling_.run, nullptr));
        builder_.barrier();
      });
    });
    return builder_.load(starts_, slot(last));
  }

  void walk_back(Expr saved, const Index& start, const Variable& cotangent,
                 const Variable& a_sum) const {
    std::vector<Expr> states = {saved};
    std::vector<Expr> decays;
    advance(saved, 0, tiling_.run, [&](int /*t*/, Expr decay, Expr state) {
      decays.push_back(decay);
      states.push_back(state);
    });

    const Expr rates = channel_run(delta_.buffer, 0);
    const Expr inputs = channel_run(x_.buffer, 0);
    const Expr of_ys = channel_run(y_cotangents_.buffer, 0);
    const Expr resets = resets_of_run(0);
    std::vector<Expr> of_inputs(tiling_.run);
    std::vector<Expr> of_deltas(tiling_.run);
    Expr of_later = cotangent.get();
    Expr of_a = zeros(tiling_.elements);
    for (int t = tiling_.run; t-- > 0;) {
      const Expr of_y = extract(of_ys, t);
      const Expr of_state = times_plus(of_y, elements_at(c_, t), of_later);
      share_sums(t, times(of_state, extract(inputs, t)), times(of_y, states[t + 1]));
      of_inputs[t] = dot(of_state, elements_at(b_, t));
      of_later = unless_reset(times(of_state, decays[t]), resets, t);
      const Expr of_exponent = times(of_later, states[t]);
      of_deltas[t] = dot(of_exponent, a_);
      of_a = times_plus(of_exponent, extract(rates, t), of_a);
    }
    cotangent.set(of_later);
    a_sum.set(a_sum.get() + of_a);

    const Sums of_input = sum_over_state(of_inputs);
    const Sums of_delta = sum_over_state(of_deltas);
    for_own_steps(of_input, start, [&](int i, const Position& at) {
      const Index slot = channel_slot(of_input.first + i);
      const Expr sum = of_input.values[i];
      write(At::kX, at, witnessed(times(sum, builder_.load(deltas_, slot))));
      write(At::kDelta, at,
            witnessed(times_plus(sum, builder_.load(xs_, slot), of_delta.values[i])));
    });
  }

  /// In `sums_`, where `which` is 0 for b and 1 for c.
  Index sum_slot(const Index& subgroup, const Index& which, const Index& offset) const {
    return (((subgroup * 2) + which) * tiling_.sums_elements()) + offset;
  }

  /// Sums step `t`'s cotangents of b and c over the subgroup's channels.
  void share_sums(int t, Expr of_b, Expr of_c) const {
    std::vector<Expr> parts;
    for (const Expr each : {of_b, of_c}) {
      for (int i = 0; i < tiling_.elements; ++i) parts.push_back(extract(each, i));
    }
    const Sums sums = sum_across(parts, 1, neighbours_);
    builder_.when(sums.is_owner, [&] {
      for (int i = 0; i < std::ssize(sums.values); ++i) {
        const Index number = sums.first + i;
        const Index n = (sharer_ * tiling_.elements) + (number % tiling_.elements);
        builder_.store(sums_,
                       sum_slot(thread_ / tiling_.subgroup, number / tiling_.elements,
                                n + (int64_t{t} * tiling_.state())),
                       sums.values[i]);
      }
    });
  }

  /// Adds up the subgroups' sums, and those of the `earlier` tiles of the slice.
  void finish_sums(const Index& start, const Index& earlier) const {
    const int64_t count = int64_t{tiling_.run} * tiling_.state();
    for (int64_t first = 0; first < count; first += tiling_.threads) {
      const Share share(builder_, thread_ + first, count);
      const Index step = start + (share.item / tiling_.state());
      const Index n = share.item % tiling_.state();
      const Expr is_real = share.is_real & builder_.inside(step, extents_.length) &
                           builder_.inside(n, extents_.state);
      builder_.when(is_real, [&] {
        for (const int which : {0, 1}) {
          const compiler::StridedView& result = fusion_.results[At::kB + which];
          const Index at = result.at({batch_, part_, step, group_, n});
          const Variable total(builder_.load(sums_, sum_slot(0, which, share.item)));
          for (int i = 1; i < tiling_.subgroups(); ++i) {
            total.set(total.get() + builder_.load(sums_, sum_slot(i, which, share.item)));
          }
          builder_.when(logical_not(builder_.inside(earlier, 1)),
                        [&] { total.set(total.get() + builder_.load(result.buffer, at)); });
          builder_.store(result.buffer, at, witnessed(total.get()));
        }
      });
    }
  }

  int64_t runs_;
  /// The runs of a checkpoint.
  int64_t per_interval_;
  Feed y_cotangents_;
  /// The run's x and delta themselves.
  int xs_;
  int deltas_;
  int sums_;
  /// The state before each run of a checkpoint, if it has several.
  int starts_;
  /// Otherwise, the next run's checkpoint.
  Variable saved_;
  Variable witness_;
};

}  // namespace

bool scan_fits(const ir::Call& call, const Target& target) {
  const Value& x = call.operands[nn::ScanOperand::kX];
  const nn::ScanExtents extents(x.shape(), call.operands[nn::ScanOperand::kB].shape());
  return ScanTiling(extents, x.dtype(), false, target).fits &&
         ScanTiling(extents, x.dtype(), true, target).fits;
}

compiler::ScanCuts scan_cuts(const nn::ScanExtents& extents, DType dtype, const Target& target) {
  const ScanTiling tiling(extents, dtype, true, target);
  return {{extents.batch, divide_up(extents.length, tiling.interval), tiling.sharers,
           extents.channels, tiling.elements},
          tiling.slices()};
}

void emit_selective_scan(kernel::Builder& builder, const compiler::Fusion& fusion,
                         const Target& target) {
  if (fusion.anchor == &compiler::kScanForward) {
    Forward(builder, fusion, target).emit();
  } else {
    Backward(builder, fusion, target).emit();
  }
}

}  // namespace adjoin::gpu
