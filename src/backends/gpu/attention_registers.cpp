// Attention through open tiles. A subgroup keeps a strip or two of queries, a tile high, and the
// four threads that hold a row of its sums keep that query's running softmax.
#include <array>
#include <optional>
#include <vector>

#include "backends/gpu/attention.hpp"
#include "backends/gpu/attention_walk.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using Role = kernel::Tile::Role;
using TileRow = std::vector<Expr>;

constexpr TileShape kTile = {16, 16, 16};
constexpr int64_t kQuarter = 8;
/// The threads that share a row of a quarter, and the lanes that each has of it.
constexpr int kMembers = 4;
constexpr int kLanes = 2;
constexpr int kSubgroups = 4;
constexpr int64_t kWidestHead = 128;
/// What registers hold of a query: its scores, and those together with its result.
constexpr int kMostScores = 128;
constexpr int64_t kMostColumns = 160;

struct Tiling {
  WalkShape walk;
  BlockLayout queries;
  /// Transposed: [width, keys].
  BlockLayout keys;
  BlockLayout values;
};

std::optional<Tiling> choose_tiling(const compiler::Fusion& fusion, const Target& target) {
  const auto& operands = fusion.operands;
  const TensorType& q = operands[0].type;
  const TensorType& v = operands[2].type;
  const int64_t width = round_up(q.shape[3], kTile.depth);
  const int64_t value_width = round_up(v.shape[3], kTile.columns);
  const int64_t widest = std::max(width, value_width);
  const auto suits = [&](int64_t queries) {
    return 2 * q.shape[2] > queries &&
           q.shape[0] * q.shape[1] * divide_up(q.shape[2], queries) >= target.processors;
  };
  const int64_t fewest = int64_t{kSubgroups} * kTile.rows;
  if (!target.has_open_tiles || !target.tile(q.dtype).exists() ||
      operands[1].type.dtype != q.dtype || v.dtype != q.dtype || v.shape[3] % kLanes != 0 ||
      widest > kWidestHead || !suits(fewest)) {
    return std::nullopt;
  }
  int64_t keys = power_of_two_covering(v.shape[2], kTile.columns, kMostScores);
  while (keys + widest > kMostColumns) keys /= 2;
  // Over a long walk, two strips of queries share each tile that their subgroup loads.
  const bool has_pairs = v.shape[2] > kMostScores && 2 * widest <= kWidestHead && suits(2 * fewest);
  const int64_t queries = has_pairs ? 2 * fewest : fewest;
  if (has_pairs) keys = kMostScores / 2;
  const Tiling tiling{
      {queries, keys, kSubgroups * target.subgroup_threads, kMembers, false, target.has_exp2},
      {q.dtype, queries, width, is_column_major(operands[0])},
      {q.dtype, width, keys, is_column_major(transposed(operands[1]))},
      {q.dtype, keys, value_width, is_column_major(operands[2])}};
  const int64_t bytes = tiling.queries.bytes() + tiling.keys.bytes() + tiling.values.bytes();
  return bytes <= target.shared_bytes ? std::optional(tiling) : std::nullopt;
}

class Emitter {
 public:
  Emitter(Builder& builder, const compiler::Fusion& fusion, const Tiling& tiling,
          const Target& target)
      : builder_(builder),
        fusion_(fusion),
        target_(target),
        walk_(builder, fusion, tiling.walk),
        queries_(builder, tiling.queries),
        keys_(builder, tiling.keys),
        values_(builder, tiling.values),
        strips_(tiling.walk.queries * target.subgroup_threads / tiling.walk.threads / kTile.rows),
        first_row_(walk_.thread() / target.subgroup_threads * (strips_ * kTile.rows)) {
    for (int64_t row = 0; row < 2 * strips_; ++row) {
      running_.push_back(walk_.start(tiling.values.columns / kQuarter, kLanes));
    }
  }

  void emit() {
    const int64_t keys = keys_.layout().columns;
    const Transfer queries = walk_.fetch_queries(queries_, target_);
    stage(walk_.tiles_in_reach().first * keys, [&] { queries.finish(); });
    walk_.for_each_tile([&](const Index& first_key) {
      const auto attend = [&] {
        builder_.barrier();
        std::vector<std::vector<WeightTile>> weights;
        for (const TileRow& sums : products()) {
          weights.push_back(weigh(std::ssize(weights), sums, first_key));
        }
        add_values(weights);
      };
      if (fusion_.operands[2].type.shape[2] <= keys) return attend();
      stage(first_key + keys, [&] {
        attend();
        builder_.barrier();
      });
    });
    for (int64_t row = 0; row < std::ssize(running_); ++row) {
      walk_.store_result(query(row), running_[row], walk_.normalizer(running_[row]));
    }
  }

 private:
  /// The two terms of each weight: see `split_weight`.
  using WeightTile = std::array<Expr, 2>;

  /// Copies a tile of keys and values, whose loads `meanwhile` hides.
  void stage(const Index& first_key, const std::function<void()>& meanwhile) const {
    const Transfer keys = walk_.fetch_keys(first_key, keys_, target_);
    const Transfer values = walk_.fetch_values(first_key, values_, target_);
    meanwhile();
    keys.finish();
    values.finish();
  }

  /// A thread has a query in the upper and in the lower half of each strip.
  Share query(int64_t number) const {
    const Index row = walk_.thread() % target_.subgroup_threads / kMembers;
    return walk_.query(first_row_ + (number * kQuarter) + row);
  }

  /// The quarter that holds the `part`th vector of a thread's `query`, in tile number `part / 2`.
  static int quarter_of(int64_t query, int64_t part) {
    return static_cast<int>((query % 2) + (part % 2 * 2));
  }

  /// For each strip, sums with as many columns as `right` has.
  std::vector<TileRow> zeros(const SharedBlock& right) const {
    const TileRow strip(right.layout().columns / kTile.columns, zero_tile(builder_, kTile));
    return {static_cast<std::size_t>(strips_), strip};
  }

  std::vector<TileRow> products() const {
    std::vector<TileRow> sums = zeros(keys_);
    for (int64_t depth = 0; depth < keys_.layout().rows; depth += kTile.depth) {
      TileRow left;
      for (int64_t i = 0; i < strips_; ++i) {
        left.push_back(queries_.load_tile(Role::Left, kTile, first_row_ + (i * kTile.rows), depth));
      }
      for (int64_t j = 0; j < std::ssize(sums.front()); ++j) {
        const Expr right = keys_.load_tile(Role::Right, kTile, depth, j * kTile.columns);
        for (int64_t i = 0; i < strips_; ++i) {
          sums[i][j] = kernel::multiply_tiles(left[i], right, sums[i][j]);
        }
      }
    }
    return sums;
  }

  std::vector<WeightTile> weigh(int64_t strip, const TileRow& sums, const Index& first_key) const {
    const DType dtype = values_.layout().dtype;
    const Expr blank =
        builder_.constant(kernel::tile_type(dtype, Role::Left, kTile.rows, kTile.depth), 0);
    std::vector<WeightTile> tiles(sums.size(), {blank, blank});
    const Index own_key = first_key + (walk_.thread() % kMembers * kLanes) + builder_.lanes(kLanes);
    for (const int64_t row : {2 * strip, (2 * strip) + 1}) {
      std::vector<Expr> scores;
      for (int64_t part = 0; part < 2 * std::ssize(sums); ++part) {
        scores.push_back(walk_.score(query(row), walk_.key(own_key + (part * kQuarter)),
                                     kernel::tile_quarter(sums[part / 2], quarter_of(row, part))));
      }
      const std::vector<Expr> weights = walk_.weigh(running_[row], scores);
      for (int64_t part = 0; part < std::ssize(weights); ++part) {
        const auto [leading, rest] = split_weight(weights[part], dtype);
        WeightTile& tile = tiles[part / 2];
        tile = {kernel::with_tile_quarter(tile[0], quarter_of(row, part), leading),
                kernel::with_tile_quarter(tile[1], quarter_of(row, part), rest)};
      }
    }
    return tiles;
  }

  void add_values(const std::vector<std::vector<WeightTile>>& weights) const {
    std::vector<TileRow> sums = zeros(values_);
    const auto for_each_result = [&](const auto& visit) {
      for (int64_t row = 0; row < std::ssize(running_); ++row) {
        for (int64_t part = 0; part < std::ssize(running_[row].result); ++part) {
          visit(running_[row].result[part], sums[row / 2][part / 2], quarter_of(row, part));
        }
      }
    };
    for_each_result([](const kernel::Variable& result, Expr& tile, int quarter) {
      tile = kernel::with_tile_quarter(tile, quarter, result.get());
    });
    for (int64_t k = 0; k < std::ssize(weights.front()); ++k) {
      for (int64_t j = 0; j < std::ssize(sums.front()); ++j) {
        const Expr right =
            values_.load_tile(Role::Right, kTile, k * kTile.depth, j * kTile.columns);
        for (int64_t i = 0; i < strips_; ++i) {
          for (const Expr term : weights[i][k]) {
            sums[i][j] = kernel::multiply_tiles(term, right, sums[i][j]);
          }
        }
      }
    }
    for_each_result([](const kernel::Variable& result, Expr tile, int quarter) {
      result.set(kernel::tile_quarter(tile, quarter));
    });
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const Target& target_;
  AttentionWalk walk_;
  SharedBlock queries_;
  SharedBlock keys_;
  SharedBlock values_;
  /// A subgroup's queries make so many rows of tiles.
  int64_t strips_;
  Index first_row_;
  /// For each of this thread's queries.
  std::vector<Running> running_;
};

}  // namespace

bool emit_attention_in_registers(Builder& builder, const compiler::Fusion& fusion,
                                 const Target& target) {
  const std::optional<Tiling> tiling = choose_tiling(fusion, target);
  if (tiling) Emitter(builder, fusion, *tiling, target).emit();
  return tiling.has_value();
}

}  // namespace adjoin::gpu
