// Attention for too few queries to fill a vector, as in decoding: vectors run along a head's width.
#include <algorithm>

#include "backends/cpu/schedules/attention.hpp"
#include "backends/cpu/schedules/attention_operands.hpp"
#include "base/divisors.hpp"
#include "compiler/region_emitter.hpp"
#include "kernel/math.hpp"
#include "ops/halves.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Variable;

/// A chunk's keys and values stay in the first-level cache while each row passes.
constexpr int64_t kChunkBytes = 16 << 10;
/// Enough sums to hide the latency of a multiplication, with registers to spare.
constexpr int kRegistersOfSums = 8;
constexpr int64_t kMostHeadsPerTask = 4;

/// A task takes some heads that share their keys and values, and so reads those from memory once.
/// A row is one query of one of those heads.
class FewQueries : AttentionOperands {
 public:
  FewQueries(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : AttentionOperands(builder, fusion, target),
        heads_(heads_per_task(fusion)),
        rows_(heads_ * queries_),
        chunk_(
            round_up(divide_up(kChunkBytes, (width_ + value_width_) * size_bytes(dtype_)), lanes_)),
        row_queries_(allocate(rows_ * width_)),
        outputs_(allocate(rows_ * value_width_)),
        peaks_(allocate(rows_)),
        totals_(allocate(rows_)),
        scores_(allocate(chunk_)) {}

  void emit() {
    const std::vector<Extent> grid = {dynamic_.extent(0), fusion_.region.extents[1] / heads_};
    const Extent products = key_extent_ * (rows_ * (width_ + value_width_));
    parallel_loop(builder_, product_of(grid), Extent(kFewestAttentionProducts / lanes_) / products,
                  [&](const Index& item) {
                    const Position place = kernel::unflatten(item, grid);
                    batch_ = place[0];
                    first_head_ = place[1] * heads_;
                    attend();
                  });
  }

 private:
  static int64_t heads_per_task(const compiler::Fusion& fusion) {
    const int64_t group = fusion.operands[0].type.shape[1] / fusion.operands[1].type.shape[1];
    return largest_divisor(group, kMostHeadsPerTask);
  }

  void for_each_row(const std::function<void(const Index&)>& body) {
    builder_.loop(0, rows_, [&](const Index& row) {
      head_ = first_head_ + (row / queries_);
      query_ = row % queries_;
      body(row);
    });
  }

  void attend() {
    for_each_row([&](const Index& row) { start(row); });
    const Index begin = first_key_for(0);
    const Index end = end_key_for(0, queries_);
    builder_.loop(0, builder_.max(end - begin + (chunk_ - 1), 0) / chunk_, [&](const Index& chunk) {
      const Index first_key = begin + (chunk * chunk_);
      const Index count = builder_.min(end - first_key, chunk_);
      for_each_row([&](const Index& row) {
        const Expr decay = weigh(row, count, score(row, first_key, count));
        add_values(row, first_key, count, decay);
      });
    });
    for_each_row([&](const Index& row) { finish(row); });
  }

  void start(const Index& row) {
    const Expr zero = builder_.constant({dtype_}, 0);
    for_each_vector(builder_, width_, lanes_, [&](const Index& column) {
      builder_.store(row_queries_, (row * width_) + column, read(0, query_, column));
    });
    for_each_vector(builder_, value_width_, lanes_, [&](const Index& column) {
      builder_.store(outputs_, (row * value_width_) + column, zero);
    });
    builder_.store(peaks_, row, builder_.constant({dtype_}, -kInfinity));
    builder_.store(totals_, row, zero);
  }

  Index vectors_in(const Index& count) const { return (count + (lanes_ - 1)) / lanes_; }

  /// Leaves the row's scores in `scores_`, with minus infinity after the last. Returns the
  /// greatest so far.
  Expr score(const Index& row, const Index& first_key, const Index& count) {
    const Variable peak(splat(builder_.load(peaks_, row), lanes_));
    builder_.loop(0, vectors_in(count), [&](const Index& vector) {
      const Index first = first_key + (vector * lanes_);
      std::vector<Expr> products;
      for (int key = 0; key < lanes_; ++key) products.push_back(filled(0));
      const std::vector<Variable> sums(products.begin(), products.end());
      builder_.loop(0, width_ / lanes_, [&](const Index& part) {
        const Expr query = builder_.load(row_queries_, (row * width_) + slot(part));
        for (int key = 0; key < lanes_; ++key) {
          sums[key].set(fma(query,
                            read(1, confined(builder_, first + key, key_extent_), slot(part)),
                            sums[key].get()));
        }
      });
      for (int key = 0; key < lanes_; ++key) products[key] = sums[key].get();
      const Index keys = first_key + slot(vector);
      const Expr scores = select(
          builder_.inside(count - slot(vector) - 1, chunk_),
          adjusted(sums_of_lanes(products), confined(builder_, keys, key_extent_)), -kInfinity);
      builder_.store(scores_, slot(vector), scores);
      peak.set(max(scores, peak.get()));
    });
    return reduce_lanes(peak.get(), [](Expr a, Expr b) { return max(a, b); });
  }

  /// Turns the scores into weights. Returns what the row's earlier sums must be multiplied by.
  Expr weigh(const Index& row, const Index& count, Expr peak) {
    // While all of a query's keys are masked, any finite shift gives weights of 0.
    const Expr shift = select(equal(peak, -kInfinity), 0, peak);
    const Expr decay = kernel::exp_of_nonpositive(builder_.load(peaks_, row) - shift);
    const Variable sums(filled(0));
    builder_.loop(0, vectors_in(count), [&](const Index& vector) {
      const Expr weights = kernel::exp_of_nonpositive(builder_.load(scores_, slot(vector)) - shift);
      builder_.store(scores_, slot(vector), weights);
      sums.set(sums.get() + weights);
    });
    const Expr sum = reduce_lanes(sums.get(), [](Expr a, Expr b) { return a + b; });
    builder_.store(totals_, row, fma(builder_.load(totals_, row), decay, sum));
    builder_.store(peaks_, row, peak);
    return decay;
  }

  void add_values(const Index& row, const Index& first_key, const Index& count, Expr decay) {
    for_each_vector(builder_, value_width_, kRegistersOfSums * lanes_, [&](const Index& column) {
      const Index place = (row * value_width_) + column;
      const Variable sums(builder_.load(outputs_, place) * decay);
      builder_.loop(0, count, [&](const Index& key) {
        sums.set(fma(builder_.load(scores_, key), read(2, first_key + key, column), sums.get()));
      });
      builder_.store(outputs_, place, sums.get());
    });
  }

  void finish(const Index& row) {
    const Expr total = builder_.load(totals_, row);
    const Expr factor = select(equal(total, 0), 0, 1 / total);
    for_each_vector(builder_, value_width_, lanes_, [&](const Index& column) {
      compiler::emit_epilogue(builder_, fusion_.region, {batch_, head_, query_, column},
                              builder_.load(outputs_, (row * value_width_) + column) * factor);
    });
  }

  int64_t heads_;
  int64_t rows_;
  int64_t chunk_;
  /// Scratch buffers. For each row: its query, its weighted values, its greatest score and the sum
  /// of its weights. Then one row's scores of a chunk.
  int row_queries_;
  int outputs_;
  int peaks_;
  int totals_;
  int scores_;
  Index first_head_;
};

}  // namespace

bool schedule_few_queries(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  const TensorType& queries = fusion.operands[0].type;
  const int lanes = target.lanes(ops::working_dtype(queries.dtype));
  if (DynamicIndices(builder, fusion.region).extent(fusion.operands[0], 2).is_dynamic() ||
      2 * queries.shape[2] > lanes || queries.shape[3] % lanes != 0 ||
      fusion.operands[1].strides[3] != 1 || fusion.operands[2].strides[3] != 1) {
    return false;
  }
  FewQueries(builder, fusion, target).emit();
  return true;
}

}  // namespace adjoin::cpu
