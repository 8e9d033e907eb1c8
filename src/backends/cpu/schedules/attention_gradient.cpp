#include <algorithm>

#include "backends/cpu/schedules/attention.hpp"
#include "backends/cpu/schedules/attention_operands.hpp"
#include "compiler/region_emitter.hpp"
#include "kernel/math.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Variable;

/// A task is one head. It takes the queries a vector at a time, finds their weights again, and adds
/// their part to the gradients of the keys and values. So every sum has one order, and no score
/// outlives its vector of queries.
class AttentionGradient : AttentionOperands {
 public:
  AttentionGradient(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : AttentionOperands(builder, fusion, target),
        query_tiles_(lanes_, target),
        height_(query_tiles_.most_rows()),
        padded_keys_(round_up(keys_, height_)),
        scoring_(make_side(0, 1, target)),
        weighing_(make_side(fusion.operands.size() - 1, 2, target)),
        query_gradients_(make_rows(lanes_, width_, target)),
        weights_(scratch(padded_keys_)),
        slopes_(scratch(padded_keys_)) {}

  void emit() {
    const Shape grid = {fusion_.region.extents[0], fusion_.region.extents[1]};
    const int64_t per_task =
        kFewestAttentionProducts / (queries_ * keys_) / (width_ + value_width_);
    parallel_loop(builder_, element_count(grid), per_task, [&](const Index& item) {
      const Position place = kernel::unflatten(item, grid);
      batch_ = place[0];
      head_ = place[1];
      next_head_ = kernel::unflatten(builder_.min(item + 1, element_count(grid) - 1), grid);
      for (const Side& side : {scoring_, weighing_}) {
        clear(side.gradients);
        pack(side.keys, side.key_operand, 0, keys_);
      }
      builder_.loop(0, divide_up(queries_, lanes_),
                    [&](const Index& block) { add_queries(block * lanes_); });
      for (const Side& side : {scoring_, weighing_})
        finish(side.gradients, keys_, side.first_result);
    });
  }

 private:
  /// A matrix in scratch memory, each row of which is whole vectors.
  struct Rows {
    int buffer = 0;
    int64_t count = 0;
    int64_t width = 0;
    int lanes = 1;

    int64_t vectors() const { return divide_up(width, lanes); }
    Index at(const Index& row, const Index& column) const {
      return (row * (vectors() * lanes)) + column;
    }
  };

  /// An operand with a row for each query, and one with a row for each key, whose products the
  /// gradient needs: q and k, or the cotangent and v.
  struct Side {
    std::size_t query_operand = 0;
    std::size_t key_operand = 0;
    Rows queries;
    /// `queries` again, with a vector for each column.
    int columns = 0;
    Rows keys;
    /// Of `keys`.
    Rows gradients;
    /// Where they start among the head's results.
    int64_t first_result = 0;
  };

  Rows make_rows(int64_t count, int64_t width, const Target& target) const {
    const int lanes = tile_lanes(width, dtype_, target);
    return {allocate(count * round_up(width, lanes)), count, width, lanes};
  }

  Side make_side(std::size_t query_operand, std::size_t key_operand, const Target& target) const {
    const int64_t width = fusion_.operands[key_operand].type.shape[3];
    return {query_operand,
            key_operand,
            make_rows(lanes_, width, target),
            scratch(width),
            make_rows(padded_keys_, width, target),
            make_rows(padded_keys_, width, target),
            (queries_ + (key_operand == 1 ? 0 : keys_)) * width_};
  }

  Index columns_of(const Rows& rows, const Index& vector) const {
    return (vector * rows.lanes) + builder_.lanes(rows.lanes);
  }
  Expr zeros(const Rows& rows) const { return builder_.constant({dtype_, rows.lanes}, 0); }

  void clear(const Rows& rows, const Index& first_row = 0) {
    builder_.loop(first_row * rows.vectors(), rows.count * rows.vectors(), [&](const Index& at) {
      builder_.store(rows.buffer, columns_of(rows, at), zeros(rows));
    });
  }

  /// Copies `count` rows of an operand from `first` on, and pads them with zeros.
  void pack(const Rows& rows, std::size_t operand, const Index& first, const Index& count) {
    clear(rows, rows.width % rows.lanes == 0 ? count : 0);
    builder_.loop(0, count, [&](const Index& row) {
      for_each_vector(builder_, rows.width, rows.lanes, [&](const Index& column) {
        builder_.store(rows.buffer, rows.at(row, column), read(operand, first + row, column));
      });
    });
  }

  void add_queries(const Index& first) {
    const Index count =
        queries_ % lanes_ == 0 ? Index(lanes_) : builder_.min(Index(queries_) - first, lanes_);
    query_ = (first + builder_.lanes(lanes_)).confined(queries_);
    for (const Side& side : {scoring_, weighing_}) {
      pack(side.queries, side.query_operand, first, count);
      turn_into(side.columns, side.queries.width, [&](const Index& lane, const Index& column) {
        return builder_.load(side.queries.buffer, side.queries.at(lane, column));
      });
    }

    // Whole tiles that hold every key which these queries attend to.
    first_tile_ = builder_.min(builder_.max(first - before_, 0), keys_ - 1) / height_;
    end_tile_ = (builder_.min(first + lanes_ + after_, keys_) + (height_ - 1)) / height_;
    begin_ = first_tile_ * height_;
    end_ = builder_.min(end_tile_ * height_, keys_);
    multiply(scoring_, weights_, first);
    multiply(weighing_, slopes_, first);
    differentiate_softmax();
    add_to_keys(scoring_, slopes_, first, count);
    add_to_keys(weighing_, weights_, first, count);
    find_query_gradients(first);
    finish(query_gradients_, count, first * width_);
  }

  /// Fetches a tile's worth of an operand's rows. A head's rows lie apart, so the processor does
  /// not foresee them.
  void prefetch_rows(std::size_t operand, const Position& head, const Index& first) {
    const compiler::StridedView& view = fusion_.operands[operand];
    const int64_t group = fusion_.operands[0].type.shape[1] / view.type.shape[1];
    const int64_t line = kCacheLineBytes / size_bytes(view.type.dtype);
    builder_.loop(first, first + height_, [&](const Index& row) {
      builder_.loop(0, divide_up(view.type.shape[3], line), [&](const Index& part) {
        builder_.prefetch(view.buffer, view.at({head[0], head[1] / group, row, part * line}));
      });
    });
  }

  /// Fetches what `finish` will store for a tile's worth of rows of one vector.
  void prefetch_results(const Rows& rows, const Index& offset, const Index& vector) {
    builder_.loop(0, height_, [&](const Index& row) {
      const Position first = {batch_, head_, offset + (row * rows.width) + (vector * rows.lanes)};
      prefetch_streams(builder_, fusion_.region, first, first, rows.lanes);
    });
  }

  void when_last(const Index& first_query, const std::function<void()>& body) {
    when_equal(builder_, first_query, round_down(queries_ - 1, lanes_), body);
  }

  /// Leaves a vector in `products` for each key. Meanwhile it fetches what is packed next.
  void multiply(const Side& side, int products, const Index& first_query) {
    builder_.loop(first_tile_, end_tile_, [&](const Index& tile) {
      const Index start = tile * height_;
      const Index done = (tile - first_tile_) * height_;
      builder_.when(builder_.inside(done, lanes_), [&] {
        prefetch_rows(side.query_operand, {batch_, head_}, first_query + lanes_ + done);
      });
      when_last(first_query, [&] { prefetch_rows(side.key_operand, next_head_, start); });
      const TileOperands operands{
          [&](int row, const Index& column) {
            return builder_.load(side.keys.buffer, side.keys.at(start + row, column));
          },
          [&](const Index& column) { return builder_.load(side.columns, slot(column)); }};
      const std::vector<Expr> sums =
          multiply_tile(builder_, std::vector(height_, filled(0)), side.keys.width, operands);
      for (int row = 0; row < height_; ++row)
        builder_.store(products, slot(start + row), sums[row]);
    });
  }

  /// Turns the products of q and k into weights, and the weights' cotangents into those products'.
  void differentiate_softmax() {
    const Variable peak(filled(-kInfinity));
    builder_.loop(begin_, end_, [&](const Index& key) {
      const Expr score = adjusted(builder_.load(weights_, slot(key)), key);
      builder_.store(weights_, slot(key), score);
      builder_.store(slopes_, slot(key), masked(builder_.load(slopes_, slot(key)), key, 0));
      peak.set(max(score, peak.get()));
    });

    const Expr shift = select(equal(peak.get(), -kInfinity), 0, peak.get());
    const Variable total(filled(0));
    const Variable weighted(filled(0));
    builder_.loop(
        0, (end_ - begin_ + (kMostKeysPerChunk - 1)) / kMostKeysPerChunk, [&](const Index& chunk) {
          const Index first = begin_ + (chunk * kMostKeysPerChunk);
          const Variable part(filled(0));
          const Variable weighted_part(filled(0));
          builder_.loop(
              first, builder_.min(first + kMostKeysPerChunk, end_), [&](const Index& key) {
                const Expr weight =
                    kernel::exp_of_nonpositive(builder_.load(weights_, slot(key)) - shift);
                builder_.store(weights_, slot(key), weight);
                part.set(part.get() + weight);
                weighted_part.set(
                    fma(weight, builder_.load(slopes_, slot(key)), weighted_part.get()));
              });
          total.set(total.get() + part.get());
          weighted.set(weighted.get() + weighted_part.get());
        });

    const Expr factor = select(equal(total.get(), 0), 0, 1 / total.get());
    const Expr mean = weighted.get() * factor;
    builder_.loop(begin_, end_, [&](const Index& key) {
      const Expr weight = builder_.load(weights_, slot(key)) * factor;
      const Expr slope = weight * (builder_.load(slopes_, slot(key)) - mean);
      builder_.store(weights_, slot(key), weight);
      builder_.store(slopes_, slot(key), slope * fusion_.attributes.real("scale"));
    });
  }

  /// Adds the first `count` queries of `side`, weighted by `factors`, to each key's gradient.
  void add_to_keys(const Side& side, int factors, const Index& first_query, const Index& count) {
    const Rows& totals = side.gradients;
    builder_.loop(first_tile_, end_tile_, [&](const Index& tile) {
      const Index start = tile * height_;
      builder_.loop(0, totals.vectors(), [&](const Index& vector) {
        when_last(first_query, [&] {
          prefetch_results(totals, side.first_result + (start * totals.width), vector);
        });
        const Index column = columns_of(totals, vector);
        const TileOperands operands{
            [&](int row, const Index& lane) {
              return builder_.load(factors, ((start + row) * lanes_) + lane);
            },
            [&](const Index& lane) {
              return builder_.load(side.queries.buffer, side.queries.at(lane, column));
            }};
        std::vector<Expr> sums(height_);
        for (int row = 0; row < height_; ++row) {
          sums[row] = builder_.load(totals.buffer, totals.at(start + row, column));
        }
        sums = multiply_tile(builder_, sums, count, operands);
        for (int row = 0; row < height_; ++row) {
          builder_.store(totals.buffer, totals.at(start + row, column), sums[row]);
        }
      });
    });
  }

  void find_query_gradients(const Index& first_query) {
    const Rows& keys = scoring_.keys;
    builder_.loop(0, query_tiles_.count() * keys.vectors(), [&](const Index& item) {
      const Index tile = item / keys.vectors();
      const Index start = query_tiles_.start(builder_, tile);
      const Index column = columns_of(keys, item % keys.vectors());
      prefetch_results(keys, (first_query + start) * width_, item % keys.vectors());
      query_tiles_.with_height(builder_, tile, [&](int height) {
        const TileOperands operands{
            [&](int row, const Index& key) {
              return builder_.load(slopes_, ((begin_ + key) * lanes_) + start + row);
            },
            [&](const Index& key) {
              return builder_.load(keys.buffer, keys.at(begin_ + key, column));
            }};
        const std::vector<Expr> sums =
            multiply_tile(builder_, std::vector(height, zeros(keys)), end_ - begin_, operands);
        for (int row = 0; row < height; ++row) {
          builder_.store(query_gradients_.buffer, query_gradients_.at(start + row, column),
                         sums[row]);
        }
      });
    });
  }

  /// Runs the epilogue on `count` rows, which are the head's elements from `offset` on.
  void finish(const Rows& rows, const Index& count, const Index& offset) {
    builder_.loop(0, count, [&](const Index& row) {
      for_each_vector(builder_, rows.width, rows.lanes, [&](const Index& column) {
        compiler::emit_epilogue(builder_, fusion_.region,
                                {batch_, head_, offset + (row * rows.width) + column},
                                builder_.load(rows.buffer, rows.at(row, column)));
      });
    });
  }

  RowTiles query_tiles_;
  /// Of a tile of keys.
  int height_;
  int64_t padded_keys_;
  Side scoring_;
  Side weighing_;
  Rows query_gradients_;
  /// Scratch buffers with a vector for each key.
  int weights_;
  int slopes_;
  /// The batch and the head that are likely to be this thread's next.
  Position next_head_;
  /// The keys that the running queries visit, and their tiles.
  Index begin_;
  Index end_;
  Index first_tile_;
  Index end_tile_;
};

}  // namespace

void schedule_attention_gradient(Builder& builder, const compiler::Fusion& fusion,
                                 const Target& target) {
  AttentionGradient(builder, fusion, target).emit();
}

}  // namespace adjoin::cpu
