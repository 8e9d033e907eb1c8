// Attention whose two products go through matrix tiles. A tile's layout is hidden, so scores and
// weighted values pass through shared memory to the threads that keep each query's running softmax.
#include <optional>
#include <vector>

#include "backends/gpu/attention.hpp"
#include "backends/gpu/attention_walk.hpp"
#include "kernel/tiles.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using Role = kernel::Tile::Role;
using TileRow = std::vector<Expr>;

constexpr int kSubgroups = 4;
/// The most scores, and the most elements of the result, that a thread keeps in registers.
constexpr int64_t kMostScores = 32;
constexpr int64_t kMostAccumulators = 64;

struct Tiling {
  TileShape tile;
  WalkShape walk;
  BlockLayout queries;
  /// Transposed: [width, keys].
  BlockLayout keys;
  BlockLayout values;
  BlockLayout weights;
  /// The scores, and then the weighted values.
  BlockLayout sums;

  int64_t shared_bytes() const {
    return queries.bytes() + keys.bytes() + values.bytes() + weights.bytes() + sums.bytes();
  }
};

Tiling tiling_of(const compiler::Fusion& fusion, int64_t queries, int64_t keys,
                 const Target& target) {
  const auto& operands = fusion.operands;
  const DType dtype = operands[0].type.dtype;
  const TileShape tile = target.tile(dtype);
  const int threads = kSubgroups * target.subgroup_threads;
  const int members = static_cast<int>(threads / queries);
  const int64_t width = round_up(operands[0].type.shape[3], tile.depth);
  const int64_t value_width = round_up(operands[2].type.shape[3], tile.columns);
  return {tile,
          {queries, keys, threads, members, false, target.has_exp2},
          {dtype, queries, width, is_column_major(operands[0])},
          {dtype, width, keys, is_column_major(transposed(operands[1]))},
          {dtype, keys, value_width, is_column_major(operands[2])},
          {dtype, queries, keys},
          sums_layout(queries, std::max(keys, value_width))};
}

/// The most queries, and then the most keys, that fit and that leave no processor idle.
std::optional<Tiling> choose_tiling(const compiler::Fusion& fusion, const Target& target) {
  const TensorType& q = fusion.operands[0].type;
  const TensorType& v = fusion.operands[2].type;
  const TileShape tile = target.tile(q.dtype);
  const int threads = kSubgroups * target.subgroup_threads;
  if (!tile.exists() || fusion.operands[1].type.dtype != q.dtype || v.dtype != q.dtype ||
      threads > target.workgroup_threads) {
    return std::nullopt;
  }
  for (int64_t queries = std::min<int>(kSubgroups * tile.rows, threads); queries >= tile.rows;
       queries /= 2) {
    const int64_t members = threads / queries;
    const bool is_wasteful =
        queries / 2 >= q.shape[2] ||
        q.shape[0] * q.shape[1] * divide_up(q.shape[2], queries) < target.processors;
    if ((is_wasteful && queries > tile.rows) || v.shape[3] > members * kMostAccumulators) continue;
    const auto fewest =
        std::max<int64_t>({tile.columns, tile.depth, members * target.lanes(DType::F32)});
    for (int64_t keys = std::max(members * kMostScores, fewest); keys >= fewest; keys /= 2) {
      if (keys / 2 >= v.shape[2] && keys > fewest) continue;
      const Tiling tiling = tiling_of(fusion, queries, keys, target);
      if (tiling.shared_bytes() <= target.shared_bytes) return tiling;
    }
  }
  return std::nullopt;
}

class Emitter {
 public:
  Emitter(Builder& builder, const compiler::Fusion& fusion, const Tiling& tiling,
          const Target& target)
      : builder_(builder),
        fusion_(fusion),
        target_(target),
        tile_(tiling.tile),
        members_(tiling.walk.members),
        walk_(builder, fusion, tiling.walk),
        queries_(builder, tiling.queries),
        keys_(builder, tiling.keys),
        values_(builder, tiling.values),
        weights_(builder, tiling.weights),
        sums_(builder, tiling.sums),
        sharers_(kSubgroups * tile_.rows / tiling.walk.queries),
        row_(walk_.thread() / members_),
        member_(walk_.thread() % members_) {}

  void emit() {
    const int64_t width = fusion_.operands[2].type.shape[3];
    const int lanes = lanes_dividing(width, target_.lanes(DType::F32));
    const Running running = walk_.start(divide_up(width / lanes, members_), lanes);
    walk_.fetch_queries(queries_, target_).finish();
    walk_.for_each_tile([&](const Index& first_key) {
      const Transfer keys = walk_.fetch_keys(first_key, keys_, target_);
      const Transfer values = walk_.fetch_values(first_key, values_, target_);
      keys.finish();
      values.finish();
      builder_.barrier();
      multiply({row_of_tiles(queries_)}, keys_);
      wait();
      multiply(weigh(running, first_key), values_);
      // Also frees the keys and the values. The next store to the sums follows another barrier.
      builder_.barrier();
      for (int64_t part = 0; part < std::ssize(running.result); ++part) {
        const Share vector(builder_, member_ + (part * members_), width / lanes);
        const kernel::Variable& sum = running.result[part];
        sum.set(sum.get() + sums_.load(row_, (vector.item * lanes) + builder_.lanes(lanes)));
      }
    });
    walk_.store_result(walk_.query(row_), running, walk_.normalizer(running));
  }

 private:
  /// For the subgroups that share some queries.
  void wait() { sharers_ > 1 ? builder_.barrier() : kernel::subgroup_barrier(builder_); }

  Index subgroup() const { return walk_.thread() / target_.subgroup_threads; }
  Index first_row() const { return subgroup() / sharers_ * tile_.rows; }

  /// This subgroup's part of a left operand.
  TileRow row_of_tiles(const SharedBlock& block) {
    TileRow tiles;
    for (int64_t depth = 0; depth < block.layout().columns; depth += tile_.depth) {
      tiles.push_back(block.load_tile(Role::Left, tile_, first_row(), depth));
    }
    return tiles;
  }

  /// Leaves in `sums_` the product of `right` with the sum of the `terms`.
  void multiply(const std::vector<TileRow>& terms, const SharedBlock& right) {
    const int64_t tiles = right.layout().columns / tile_.columns;
    for (int64_t taken = 0; taken < tiles; taken += sharers_) {
      const Share share(builder_, (subgroup() % sharers_) + taken, tiles);
      const Index column = share.item * tile_.columns;
      builder_.when(share.is_real, [&] {
        Expr sum = zero_tile(builder_, tile_);
        for (int64_t i = 0; i < std::ssize(terms.front()); ++i) {
          const Expr factor = right.load_tile(Role::Right, tile_, i * tile_.depth, column);
          for (const TileRow& term : terms) sum = kernel::multiply_tiles(term[i], factor, sum);
        }
        sums_.store_tile(first_row(), column, sum);
      });
    }
  }

  /// Turns the products in `sums_` into the two terms of their weights.
  std::vector<TileRow> weigh(const Running& running, const Index& first_key) {
    const int lanes = target_.lanes(DType::F32);
    const Share query = walk_.query(row_);
    std::vector<Index> columns;
    std::vector<Expr> scores;
    for (int64_t taken = 0; taken < weights_.layout().columns / lanes; taken += members_) {
      columns.push_back(((member_ + taken) * lanes) + builder_.lanes(lanes));
      scores.push_back(walk_.score(query, walk_.key(first_key + columns.back()),
                                   sums_.load(row_, columns.back())));
    }
    const std::vector<Expr> weights = walk_.weigh(running, scores);
    std::vector<Expr> leading;
    std::vector<Expr> rest;
    for (const Expr& weight : weights) {
      const std::array<Expr, 2> terms = split_weight(weight, weights_.layout().dtype);
      leading.push_back(terms[0]);
      rest.push_back(terms[1]);
    }
    const auto as_tiles = [&](const std::vector<Expr>& term) {
      for (std::size_t i = 0; i < term.size(); ++i) weights_.store(row_, columns[i], term[i]);
      wait();
      return row_of_tiles(weights_);
    };
    const TileRow first = as_tiles(leading);
    wait();
    return {first, as_tiles(rest)};
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const Target& target_;
  TileShape tile_;
  int members_;
  AttentionWalk walk_;
  SharedBlock queries_;
  SharedBlock keys_;
  SharedBlock values_;
  SharedBlock weights_;
  SharedBlock sums_;
  /// How many subgroups share each row of tiles.
  int64_t sharers_;
  /// This thread's query in the tile, and its place in that query's team.
  Index row_;
  Index member_;
};

}  // namespace

bool emit_attention_in_tiles(Builder& builder, const compiler::Fusion& fusion,
                             const Target& target) {
  const std::optional<Tiling> tiling = choose_tiling(fusion, target);
  if (tiling) Emitter(builder, fusion, *tiling, target).emit();
  return tiling.has_value();
}

}  // namespace adjoin::gpu
