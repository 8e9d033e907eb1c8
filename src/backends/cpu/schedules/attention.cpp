#include "backends/cpu/schedules/attention.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/schedules/tile.hpp"
#include "compiler/region_emitter.hpp"
#include "kernel/math.hpp"

namespace adjoin::cpu {
namespace {

using compiler::StridedView;
using kernel::Variable;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The scores of one chunk stay in the first-level cache.
constexpr int64_t kMostKeysPerChunk = 144;
constexpr int64_t kFewestProductsPerTask = 1 << 16;

/// Each lane is one query. The softmax then needs no work across lanes, and keys and values are
/// read a scalar at a time, with any strides and no packing.
class Attention {
 public:
  Attention(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        dtype_(fusion.operands[0].type.dtype),
        queries_(fusion.operands[0].type.shape[2]),
        keys_(fusion.operands[1].type.shape[2]),
        width_(fusion.operands[0].type.shape[3]),
        value_width_(fusion.operands[2].type.shape[3]),
        before_(fusion.attributes.integer("before")),
        after_(fusion.attributes.integer("after")),
        lanes_(tile_lanes(queries_, dtype_, target)),
        chunk_(divide_up(keys_, divide_up(keys_, kMostKeysPerChunk))),
        key_tiles_(chunk_, target),
        value_tiles_(value_width_, target),
        packed_queries_(scratch(width_)),
        scores_(scratch(chunk_)),
        outputs_(scratch(value_width_)) {}

  void emit() {
    const Shape& shape = fusion_.region.extents;
    const Shape grid = {shape[0], shape[1], divide_up(queries_, lanes_)};
    const int64_t products = lanes_ * keys_ * (width_ + value_width_);
    parallel_loop(builder_, element_count(grid), kFewestProductsPerTask / products,
                  [&](const Index& item) {
                    const Position block = kernel::unflatten(item, grid);
                    batch_ = block[0];
                    head_ = block[1];
                    // The last block overlaps the one before it, so that it too reads whole
                    // vectors.
                    const Index own = block[2] * lanes_;
                    const Index first = builder_.min(own, std::max<int64_t>(queries_ - lanes_, 0));
                    query_ = (first + builder_.lanes(lanes_)).confined(queries_);
                    attend(first);
                    builder_.loop(own, builder_.min(own + lanes_, queries_),
                                  [&](const Index& query) { finish(query, query - first); });
                  });
  }

 private:
  /// A buffer of `count` vectors.
  int scratch(int64_t count) const {
    return builder_.allocate(kernel::Buffer::Space::Private, dtype_, count * lanes_);
  }
  Index slot(const Index& number) const { return (number * lanes_) + builder_.lanes(lanes_); }
  Expr filled(double number) const { return builder_.constant({dtype_, lanes_}, number); }

  Expr read(std::size_t operand, const Index& row, const Index& column) const {
    const StridedView& view = fusion_.operands[operand];
    return builder_.load(view.buffer, view.at({batch_, head_, row, column}));
  }

  /// Leaves the results of the queries from `first` in `outputs_`.
  void attend(const Index& first) {
    builder_.loop(0, width_, [&](const Index& column) {
      builder_.store(packed_queries_, slot(column), read(0, query_, column));
    });
    builder_.loop(0, value_width_,
                  [&](const Index& column) { builder_.store(outputs_, slot(column), filled(0)); });

    const Variable peak(filled(-kInfinity));
    const Variable total(filled(0));
    const Index begin = builder_.max(first - before_, 0);
    const Index end = builder_.min(first + lanes_ + after_, keys_);
    builder_.loop(0, (end - begin + (chunk_ - 1)) / chunk_, [&](const Index& chunk) {
      const Index first_key = begin + (chunk * chunk_);
      const Index count = builder_.min(end - first_key, chunk_);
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
  }

  void multiply_keys(const Index& first_key, const Index& count) {
    builder_.loop(0, key_tiles_.count(), [&](const Index& tile) {
      const Index start = key_tiles_.start(builder_, tile);
      builder_.when(builder_.inside(count - start - 1, chunk_), [&] {
        key_tiles_.with_height(builder_, tile, [&](int height) {
          const bool may_overrun = keys_ % chunk_ != 0 || before_ < queries_;
          const TileOperands operands{
              [&](int row, const Index& column) {
                const Index key = first_key + start + row;
                return read(1, may_overrun ? key.confined(keys_) : key, column);
              },
              [&](const Index& column) { return builder_.load(packed_queries_, slot(column)); }};
          const std::vector<Expr> sums =
              multiply_tile(builder_, std::vector(height, filled(0)), width_, operands);
          for (int row = 0; row < height; ++row)
            builder_.store(scores_, slot(start + row), sums[row]);
        });
      });
    });
  }

  /// The score of `key`, from its product with the queries.
  Expr adjusted(Expr product, const Index& key) const {
    const ir::Attributes& attributes = fusion_.attributes;
    Expr score = product * attributes.real("scale");
    if (attributes.integer("has_bias") != 0) score = score + read(3, query_, key);
    if (attributes.integer("has_mask") != 0) {
      score = select(read(fusion_.operands.size() - 1, query_, key), score, -kInfinity);
    }
    if (before_ < queries_ || after_ < keys_) {
      score =
          select(builder_.inside(key - query_ + before_, before_ + after_ + 1), score, -kInfinity);
    }
    return score;
  }

  void add_values(const Index& first_key, const Index& count, Expr decay) {
    builder_.loop(0, value_tiles_.count(), [&](const Index& tile) {
      const Index start = value_tiles_.start(builder_, tile);
      value_tiles_.with_height(builder_, tile, [&](int height) {
        const TileOperands operands{
            [&](int row, const Index& key) { return read(2, first_key + key, start + row); },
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

  /// Runs the epilogue on the result of `query`, which is in that lane of `outputs_`.
  void finish(const Index& query, const Index& lane) {
    const auto store_at = [&](const Index& start, int width) {
      const Index column = start + builder_.lanes(width);
      compiler::Point point(fusion_.region, builder_, {batch_, head_, query, column});
      point.define_anchor(builder_.load(outputs_, (column * lanes_) + lane));
      point.store_all();
    };
    builder_.loop(0, value_width_ / lanes_,
                  [&](const Index& vector) { store_at(vector * lanes_, lanes_); });
    if (const int rest = static_cast<int>(value_width_ % lanes_); rest > 0) {
      store_at(value_width_ - rest, rest);
    }
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  DType dtype_;
  int64_t queries_;
  int64_t keys_;
  int64_t width_;
  int64_t value_width_;
  int64_t before_;
  int64_t after_;
  int lanes_;
  int64_t chunk_;
  RowTiles key_tiles_;
  RowTiles value_tiles_;
  /// Scratch buffers, with a vector for each column of q, key of the chunk, and column of v.
  int packed_queries_;
  int scores_;
  int outputs_;
  /// Where the running task is.
  Index batch_;
  Index head_;
  Index query_;
};

}  // namespace

void schedule_attention(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  Attention(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
