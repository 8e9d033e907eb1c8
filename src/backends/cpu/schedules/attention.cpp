#include <algorithm>

#include "backends/cpu/schedules/attention.hpp"
#include "backends/cpu/schedules/attention_operands.hpp"
#include "compiler/region_emitter.hpp"
#include "kernel/math.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Variable;

/// Keys and values are read a scalar at a time, with any strides and no packing. Halves are first
/// widened a chunk at a time, since one scalar costs as much to widen as a vector does.
class Attention : AttentionOperands {
 public:
  Attention(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : AttentionOperands(builder, fusion, target),
        chunk_(divide_up(key_extent_, divide_up(key_extent_, kMostKeysPerChunk))),
        key_tiles_(chunk_, target),
        value_tiles_(value_width_, target),
        packed_queries_(scratch(width_)),
        scores_(scratch(longest_chunk())),
        outputs_(scratch(value_width_)),
        results_(scratch(value_width_)) {
    if (holds_halves(1) || holds_halves(2)) {
      widened_ = allocate(longest_chunk() * std::max(width_, value_width_));
    }
  }

  void emit() {
    std::vector<Extent> grid = dynamic_.extents(2);
    grid.push_back(divide_up(query_extent_, lanes_));
    const Extent products = key_extent_ * (lanes_ * (width_ + value_width_));
    parallel_loop(builder_, product_of(grid), Extent(kFewestAttentionProducts) / products,
                  [&](const Index& item) {
                    const Position block = kernel::unflatten(item, grid);
                    batch_ = block[0];
                    head_ = block[1];
                    // The last block overlaps the one before it, so that it too reads whole
                    // vectors.
                    const Index own = block[2] * lanes_;
                    const Index first =
                        builder_.min(own, greater_of(query_extent_ - lanes_, 0).index());
                    query_ = first + builder_.lanes(lanes_);
                    if (query_extent_.least() < lanes_)
                      query_ = confined(builder_, query_, query_extent_);
                    attend(first);
                    builder_.loop(own, builder_.min(own + lanes_, query_extent_.index()),
                                  [&](const Index& query) { finish(query, query - first); });
                  });
  }

 private:
  int64_t longest_chunk() const { return chunk_.is_dynamic() ? kMostKeysPerChunk : chunk_.value(); }

  /// Leaves the results of the queries from `first` in `results_`.
  void attend(const Index& first) {
    turn_into(packed_queries_, width_, [&](const Index& lane, const Index& column) {
      const bool may_overrun = query_extent_.least() < lanes_;
      return read(0, may_overrun ? confined(builder_, first + lane, query_extent_) : first + lane,
                  column);
    });
    builder_.loop(0, value_width_,
                  [&](const Index& column) { builder_.store(outputs_, slot(column), filled(0)); });

    const Variable peak(filled(-kInfinity));
    const Variable total(filled(0));
    const Index begin = first_key_for(first);
    const Index end = end_key_for(first, lanes_);
    builder_.loop(0, (end - begin + (chunk_ - 1).index()) / chunk_, [&](const Index& chunk) {
      const Index first_key = begin + (chunk * chunk_);
      const Index count = builder_.min(end - first_key, chunk_.index());
      multiply_keys(first_key, count);
      const Expr old_peak = peak.get();
      builder_.loop(0, count, [&](const Index& key) {
        const Expr score = adjusted(builder_.load(scores_, slot(key)), first_key + key);
        builder_.store(scores_, slot(key), score);
        peak.set(max(score, peak.get()));
      });

      // While all of a query's keys are masked, any finite shift gives weights of 0.
      const Expr new_peak = peak.get();
      const Expr shift = select(equal(new_peak, -kInfinity), 0, new_peak);
      const Expr decay = kernel::exp_of_nonpositive(old_peak - shift);
      const Variable sum(filled(0));
      builder_.loop(0, count, [&](const Index& key) {
        const Expr weight = kernel::exp_of_nonpositive(builder_.load(scores_, slot(key)) - shift);
        builder_.store(scores_, slot(key), weight);
        sum.set(sum.get() + weight);
      });
      total.set(fma(total.get(), decay, sum.get()));
      add_values(first_key, count, decay);
    });

    const Expr sum = total.get();
    const Expr factor = select(equal(sum, 0), 0, 1 / sum);
    builder_.loop(0, value_width_, [&](const Index& column) {
      builder_.store(outputs_, slot(column), builder_.load(outputs_, slot(column)) * factor);
    });
    turn_matrix(
        builder_, value_width_, lanes_, square_side(),
        [&](const Index& column, const Index& lane) {
          return builder_.load(outputs_, (column * lanes_) + lane);
        },
        [&](const Index& column, const Index& lane, Expr value) {
          builder_.store(results_, (lane * value_width_) + column, value);
        });
  }

  bool holds_halves(std::size_t operand) const {
    return is_half(fusion_.operands[operand].type.dtype);
  }

  /// Reads k or v at a key of the chunk, until the next call. Past `count` it gives any number.
  std::function<Expr(const Index& key, const Index& column)> chunk_of(std::size_t operand,
                                                                      const Index& first_key,
                                                                      const Index& count) {
    if (!holds_halves(operand)) {
      const bool may_overrun =
          operand == 1 && (chunk_.is_dynamic() ? !chunks_hold_tiles()
                                               : keys_ % chunk_.value() != 0 || has_left_edge());
      return [=, this](const Index& key, const Index& column) {
        const Index row = first_key + key;
        return read(operand, may_overrun ? confined(builder_, row, key_extent_) : row, column);
      };
    }
    const int64_t width = fusion_.operands[operand].type.shape[3];
    builder_.loop(0, count, [&](const Index& key) {
      for_each_vector(builder_, width, lanes_, [&](const Index& column) {
        builder_.store(widened_, (key * width) + column, read(operand, first_key + key, column));
      });
    });
    return [=, this](const Index& key, const Index& column) {
      return builder_.load(widened_, (key * width) + column);
    };
  }

  /// Whether each chunk has the keys for a whole tile, counting those that are masked.
  bool chunks_hold_tiles() const {
    const int64_t last = ((keys_ - 1) % chunk_.value()) + 1;
    return !has_left_edge() && std::min(last, key_extent_.least()) >= key_tiles_.most_rows();
  }

  void multiply_keys(const Index& first_key, const Index& count) {
    const auto keys = chunk_of(1, first_key, count);
    const auto multiply = [&](const Index& start, int height) {
      const TileOperands operands{
          [&](int row, const Index& column) { return keys(start + row, column); },
          [&](const Index& column) { return builder_.load(packed_queries_, slot(column)); }};
      const std::vector<Expr> sums =
          multiply_tile(builder_, std::vector(height, filled(0)), width_, operands);
      for (int row = 0; row < height; ++row) builder_.store(scores_, slot(start + row), sums[row]);
    };
    if (chunk_.is_dynamic()) {
      // One height serves every length. The last tile overlaps the one before it, or else overruns.
      const int height = key_tiles_.most_rows();
      const Index last = builder_.max(count - height, 0);
      builder_.loop(0, (count + (height - 1)) / height, [&](const Index& tile) {
        multiply(builder_.min(tile * height, last), height);
      });
      return;
    }
    builder_.loop(0, key_tiles_.count(), [&](const Index& tile) {
      const Index start = key_tiles_.start(builder_, tile);
      builder_.when(inside(builder_, count - start - 1, chunk_), [&] {
        key_tiles_.with_height(builder_, tile, [&](int height) { multiply(start, height); });
      });
    });
  }

  void add_values(const Index& first_key, const Index& count, Expr decay) {
    const auto values = chunk_of(2, first_key, count);
    builder_.loop(0, value_tiles_.count(), [&](const Index& tile) {
      const Index start = value_tiles_.start(builder_, tile);
      value_tiles_.with_height(builder_, tile, [&](int height) {
        const TileOperands operands{
            [&](int row, const Index& key) { return values(key, start + row); },
            [&](const Index& key) { return builder_.load(scores_, slot(key)); }};
        const std::vector<Expr> sums =
            multiply_tile(builder_, std::vector(height, filled(0)), count, operands);
        for (int row = 0; row < height; ++row) {
          const Index place = slot(start + row);
          builder_.store(outputs_, place, fma(builder_.load(outputs_, place), decay, sums[row]));
        }
      });
    });
  }

  /// Runs the epilogue on the result of `query`, which is in row `lane` of `results_`.
  void finish(const Index& query, const Index& lane) {
    for_each_vector(builder_, value_width_, lanes_, [&](const Index& column) {
      compiler::emit_epilogue(builder_, fusion_.region, {batch_, head_, query, column},
                              builder_.load(results_, (lane * value_width_) + column));
    });
  }

  Extent chunk_;
  RowTiles key_tiles_;
  RowTiles value_tiles_;
  /// Scratch buffers, with a vector for each column of q, key of the chunk, and column of v.
  int packed_queries_;
  int scores_;
  int outputs_;
  /// `outputs_` again, with a row for each query.
  int results_;
  /// Scratch for a chunk of k or of v, if either holds halves.
  int widened_ = 0;
};

}  // namespace

void schedule_attention(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  if (!schedule_few_queries(builder, fusion, target)) Attention(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
