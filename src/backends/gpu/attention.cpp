#include "backends/gpu/attention.hpp"

#include <array>
#include <optional>
#include <vector>

#include "backends/gpu/attention_walk.hpp"
#include "base/fail.hpp"
#include "kernel/math.hpp"

namespace adjoin::gpu {
namespace {

using compiler::StridedView;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Variable;

// A team of threads shares some queries, and splits their keys and their result's columns. Teams
// and their members take every kTeams-th and kMembers-th item, so neighbours read neighbours.
constexpr int kMembers = 8;
constexpr int kTeams = 16;
constexpr int kThreads = kMembers * kTeams;
/// The most elements of the result that a thread keeps in registers.
constexpr int64_t kMostAccumulators = 64;

struct Tiling {
  /// A thread's block of scores.
  int thread_queries = 1;
  int thread_keys = 1;
  /// The lanes of a read along the width, or along the keys.
  int lanes = 1;
  /// How many products give a weight: one for the score, and in a gradient one for its cotangent.
  int products = 1;
  /// The width in such vectors, with zeros past its end.
  int64_t width_vectors = 1;
  /// A thread's part of a row of the result.
  int value_lanes = 1;
  int64_t value_vectors = 1;

  int queries() const { return thread_queries * kTeams; }
  int keys() const { return thread_keys * kMembers; }

  // Elements between the rows of each tile. The padding puts neighbouring rows in different banks.
  int64_t width_pitch() const { return (width_vectors | 1) * lanes; }
  int64_t value_pitch() const { return value_vectors * value_lanes * kMembers; }
  int64_t weight_pitch() const { return keys() + kMembers; }

  int64_t shared_elements() const {
    return (queries() * ((products * width_pitch()) + weight_pitch())) +
           (keys() * ((products * width_pitch()) + value_pitch()));
  }
};

/// What a tiling depends on.
struct Problem {
  /// [batch, heads, queries, the widest product's width]
  TensorType queries;
  /// [batch, groups, keys, the result's width]
  Shape values;
  int products = 1;
};

/// The largest block of scores that fits: the larger, the more arithmetic for each read.
std::optional<Tiling> largest_tiling(const Problem& problem, const Target& target) {
  const auto& [queries, values, products] = problem;
  Tiling tiling{.thread_queries = 4,
                .thread_keys = 8 / products,
                .lanes = target.lanes(queries.dtype),
                .products = products};
  tiling.width_vectors = divide_up(queries.shape[3], tiling.lanes);
  tiling.value_lanes = lanes_dividing(values[3], tiling.lanes);
  tiling.value_vectors = divide_up(values[3] / tiling.value_lanes, kMembers);
  while (tiling.shared_elements() > target.shared_bytes / size_bytes(queries.dtype) ||
         tiling.thread_queries * tiling.value_vectors * tiling.value_lanes > kMostAccumulators) {
    if (tiling.thread_keys == 1) return std::nullopt;
    (tiling.thread_keys > tiling.thread_queries ? tiling.thread_keys : tiling.thread_queries) /= 2;
  }
  return tiling;
}

/// Shrinks the largest tiling to the problem, and until every processor has a workgroup.
Tiling choose_tiling(const Problem& problem, const Target& target) {
  const auto& [queries, values, products] = problem;
  const std::optional<Tiling> largest = largest_tiling(problem, target);
  ensure(largest.has_value(), "claimed attention fits in shared memory");
  Tiling tiling = *largest;
  if (target.compiles_slowly) tiling.thread_queries = tiling.thread_keys = 1;
  while (tiling.thread_keys > 1 && tiling.keys() / 2 >= values[2]) tiling.thread_keys /= 2;
  const int64_t heads = queries.shape[0] * queries.shape[1];
  const int64_t length = queries.shape[2];
  while (tiling.thread_queries > 1 &&
         (tiling.queries() / 2 >= length ||
          heads * divide_up(length, tiling.queries()) < target.processors)) {
    tiling.thread_queries /= 2;
  }
  return tiling;
}

bool fits(const Problem& problem, const Target& target) {
  return (problem.queries.dtype == DType::F32 || problem.queries.dtype == DType::F64) &&
         largest_tiling(problem, target).has_value();
}

/// The gradients of k and v are sums over queries, so there queries and keys trade places.
bool is_transposed(GradientPart part) {
  return part == GradientPart::Keys || part == GradientPart::Values;
}

Problem gradient_problem(TensorType queries, Shape values, GradientPart part) {
  const int64_t width = queries.shape[3];
  queries.shape[3] = std::max(width, values[3]);
  if (part != GradientPart::Values) values[3] = width;
  if (is_transposed(part)) std::swap(queries.shape[2], values[2]);
  return {queries, values, 2};
}

/// A matrix in shared memory.
struct Tile {
  int buffer = 0;
  int64_t rows = 0;
  int64_t pitch = 0;

  Index at(const Index& row, const Index& column) const { return (row * pitch) + column; }
};

/// The operand's type once it is loaded.
TensorType widened(const StridedView& operand) {
  return {operand.type.shape, arithmetic_dtype(operand.type.dtype)};
}

/// What attention and its gradient share when their products are fused multiply-adds. If
/// `is_transposed`, "query" means a key here, and "key" a query.
class WideEmitter {
 protected:
  WideEmitter(Builder& builder, const compiler::Fusion& fusion, const Problem& problem,
              bool is_transposed, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        is_transposed_(is_transposed),
        tiling_(choose_tiling(problem, target)),
        walk_(builder, fusion,
              {tiling_.queries(), tiling_.keys(), kThreads, kMembers, is_transposed}),
        queries_(make_tile(tiling_.queries(), tiling_.width_pitch())),
        keys_(make_tile(tiling_.keys(), tiling_.width_pitch())),
        values_(make_tile(tiling_.keys(), tiling_.value_pitch())),
        weights_(make_tile(tiling_.queries(), tiling_.weight_pitch())),
        team_(walk_.thread() / kMembers),
        member_(walk_.thread() % kMembers) {}

  /// Each query starts with `vectors` sums of `lanes` lanes.
  void start(int64_t vectors, int lanes) {
    for (int i = 0; i < tiling_.thread_queries; ++i)
      running_.push_back(walk_.start(vectors, lanes));
  }

  int64_t padded_width() const { return tiling_.width_vectors * tiling_.lanes; }

  Tile make_tile(int64_t rows, int64_t pitch) {
    return {builder_.allocate(kernel::Buffer::Space::Shared, walk_.dtype(), rows * pitch), rows,
            pitch};
  }

  Index columns(const Index& vector, int lanes) { return (vector * lanes) + builder_.lanes(lanes); }
  /// The tile's row for this thread's query number `i`, and for its key number `j`.
  Index query_row(int i) const { return team_ + (int64_t{i} * kTeams); }
  Index key_row(int j) const { return member_ + (int64_t{j} * kMembers); }

  /// Copies rows of `operand` from `first_row` on to `width` columns of `tile`, padding with zeros.
  void fill(const Tile& tile, int64_t width, const StridedView& operand, const Index& first_row) {
    const Shape& shape = operand.type.shape;
    const int lanes = lanes_dividing(shape[3], tiling_.lanes);
    const int64_t row_vectors = width / lanes;
    const int64_t vectors = tile.rows * row_vectors;
    builder_.loop(0, divide_up(vectors, kThreads), [&](const Index& step) {
      const Share share(builder_, (step * kThreads) + walk_.thread(), vectors);
      const Index row = share.item / row_vectors;
      const Index vector = share.item % row_vectors;
      const Share source_row(builder_, first_row + row, shape[2]);
      const Share source_vector(builder_, vector, shape[3] / lanes);
      const Expr read = walk_.load(operand, source_row.item, columns(source_vector.item, lanes));
      const Expr value = select(source_row.is_real & source_vector.is_real, read, 0.0);
      builder_.when(share.is_real, [&] {
        builder_.store(tile.buffer, tile.at(row, columns(vector, lanes)), value);
      });
    });
  }

  /// The product of each of this thread's queries with each of its keys.
  std::vector<std::vector<Variable>> multiply(const Tile& query_tile, const Tile& key_tile) {
    std::vector<std::vector<Variable>> products(tiling_.thread_queries);
    for (std::vector<Variable>& row : products) row = walk_.zeros(tiling_.thread_keys, 1);
    builder_.loop(0, tiling_.width_vectors, [&](const Index& vector) {
      const Index column = columns(vector, tiling_.lanes);
      std::vector<Expr> queries(tiling_.thread_queries);
      for (int i = 0; i < tiling_.thread_queries; ++i) {
        queries[i] = builder_.load(query_tile.buffer, query_tile.at(query_row(i), column));
      }
      for (int j = 0; j < tiling_.thread_keys; ++j) {
        const Expr key = builder_.load(key_tile.buffer, key_tile.at(key_row(j), column));
        for (int i = 0; i < tiling_.thread_queries; ++i) {
          Expr sum = products[i][j].get();
          for (int lane = 0; lane < tiling_.lanes; ++lane) {
            sum = fma(extract(queries[i], lane), extract(key, lane), sum);
          }
          products[i][j].set(sum);
        }
      }
    });
    return products;
  }

  Share query_share(int i) { return walk_.query(query_row(i)); }
  Share key_share(const Index& first_key, int j) { return walk_.key(first_key + key_row(j)); }

  /// Turns query `i`'s products into weights, and rescales its sums to match.
  std::vector<Expr> weigh(int i, const Index& first_key, const std::vector<Variable>& products) {
    std::vector<Expr> scores;
    for (int j = 0; j < tiling_.thread_keys; ++j) {
      scores.push_back(walk_.score(query_share(i), key_share(first_key, j), products[j].get()));
    }
    return walk_.weigh(running_[i], scores);
  }

  void store_weight(int i, int j, Expr weight) {
    builder_.store(weights_.buffer, weights_.at(query_row(i), key_row(j)), weight);
  }

  /// Adds the tile's weighted values to this thread's part of each result.
  void add_values() {
    builder_.loop(0, tiling_.keys() / tiling_.lanes, [&](const Index& vector) {
      std::vector<Expr> weights(tiling_.thread_queries);
      for (int i = 0; i < tiling_.thread_queries; ++i) {
        weights[i] = builder_.load(weights_.buffer,
                                   weights_.at(query_row(i), columns(vector, tiling_.lanes)));
      }
      for (int lane = 0; lane < tiling_.lanes; ++lane) {
        const Index key = (vector * tiling_.lanes) + lane;
        for (int64_t part = 0; part < tiling_.value_vectors; ++part) {
          const Index column = columns(member_ + (part * kMembers), tiling_.value_lanes);
          const Expr value = builder_.load(values_.buffer, values_.at(key, column));
          for (int i = 0; i < tiling_.thread_queries; ++i) {
            const Variable& sum = running_[i].result[part];
            sum.set(fma(extract(weights[i], lane), value, sum.get()));
          }
        }
      }
    });
  }

  void store_result(int i, Expr scale) { walk_.store_result(query_share(i), running_[i], scale); }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  bool is_transposed_;
  Tiling tiling_;
  AttentionWalk walk_;
  Tile queries_;
  Tile keys_;
  Tile values_;
  Tile weights_;
  Index team_;
  Index member_;
  std::vector<Running> running_;
};

class AttentionEmitter : WideEmitter {
 public:
  AttentionEmitter(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : WideEmitter(builder, fusion, {widened(fusion.operands[0]), fusion.operands[2].type.shape},
                    false, target) {}

  void emit() {
    start(tiling_.value_vectors, tiling_.value_lanes);
    fill(queries_, padded_width(), fusion_.operands[0], walk_.first_query());
    walk_.for_each_tile([&](const Index& first_key) {
      fill(keys_, padded_width(), fusion_.operands[1], first_key);
      fill(values_, values_.pitch, fusion_.operands[2], first_key);
      builder_.barrier();
      const std::vector<std::vector<Variable>> products = multiply(queries_, keys_);
      for (int i = 0; i < tiling_.thread_queries; ++i) {
        const std::vector<Expr> weights = weigh(i, first_key, products[i]);
        for (int j = 0; j < tiling_.thread_keys; ++j) store_weight(i, j, weights[j]);
      }
      builder_.barrier();
      add_values();
      builder_.barrier();
    });
    for (int i = 0; i < tiling_.thread_queries; ++i) store_result(i, walk_.normalizer(running_[i]));
  }
};

/// Every part finds the scores again. The "slope" of a weight is its cotangent: the product of the
/// result's cotangent with a row of v.
class GradientEmitter : WideEmitter {
 public:
  GradientEmitter(Builder& builder, const compiler::Fusion& fusion, GradientPart part,
                  const Target& target)
      : WideEmitter(
            builder, fusion,
            gradient_problem(widened(fusion.operands[0]), fusion.operands[2].type.shape, part),
            is_transposed(part), target),
        part_(part),
        cotangent_(fusion.operands.size() - (part == GradientPart::Statistics ? 1 : 2)),
        query_factors_(make_tile(tiling_.queries(), tiling_.width_pitch())),
        key_factors_(make_tile(tiling_.keys(), tiling_.width_pitch())) {}

  void emit() {
    if (part_ == GradientPart::Statistics) {
      emit_statistics();
    } else {
      emit_gradient();
    }
  }

 private:
  using Products = std::vector<std::vector<Variable>>;

  /// Copies rows of q and of the cotangent, or else of k and v.
  void fill_side(bool is_queries, const Tile& scoring, const Tile& sloping, const Index& first) {
    fill(scoring, padded_width(), fusion_.operands[is_queries ? 0 : 1], first);
    if (part_ == GradientPart::Values) return;
    fill(sloping, padded_width(), fusion_.operands[is_queries ? cotangent_ : 2], first);
  }

  void emit_statistics() {
    start(1, 1);
    fill_side(true, queries_, query_factors_, walk_.first_query());
    walk_.for_each_tile([&](const Index& first_key) {
      fill_side(false, keys_, key_factors_, first_key);
      builder_.barrier();
      const Products products = multiply(queries_, keys_);
      const Products slopes = multiply(query_factors_, key_factors_);
      for (int i = 0; i < tiling_.thread_queries; ++i) {
        const std::vector<Expr> weights = weigh(i, first_key, products[i]);
        const Variable& sum = running_[i].result[0];
        for (int j = 0; j < tiling_.thread_keys; ++j) {
          const Expr is_kept = walk_.attends(query_share(i), key_share(first_key, j));
          sum.set(fma(weights[j], select(is_kept, slopes[i][j].get(), 0.0), sum.get()));
        }
      }
      builder_.barrier();
    });
    for (int i = 0; i < tiling_.thread_queries; ++i) {
      const Expr peak = running_[i].peak.get();
      const Expr factor = walk_.normalizer(running_[i]);
      const std::array<Expr, kStatistics> statistics = {
          shift_for(peak), factor, walk_.team_sum(running_[i].result[0]) * factor};
      const Share query = query_share(i);
      builder_.when(query.is_real & builder_.inside(member_, 1), [&] {
        for (int64_t column = 0; column < kStatistics; ++column)
          walk_.store(query, column, statistics[column]);
      });
    }
  }

  void emit_gradient() {
    const bool is_values = part_ == GradientPart::Values;
    const StridedView& summed = fusion_.operands[is_values ? cotangent_ : is_transposed_ ? 0 : 1];
    start(tiling_.value_vectors, tiling_.value_lanes);
    fill_side(!is_transposed_, queries_, query_factors_, walk_.first_query());
    walk_.for_each_tile([&](const Index& first_key) {
      fill_side(is_transposed_, keys_, key_factors_, first_key);
      fill(values_, values_.pitch, summed, first_key);
      builder_.barrier();
      const Products products = multiply(queries_, keys_);
      const Products slopes = is_values ? Products() : multiply(query_factors_, key_factors_);
      for (int i = 0; i < tiling_.thread_queries; ++i) {
        for (int j = 0; j < tiling_.thread_keys; ++j) {
          const Expr slope = is_values ? Expr() : slopes[i][j].get();
          store_weight(
              i, j,
              coefficient(query_share(i), key_share(first_key, j), products[i][j].get(), slope));
        }
      }
      builder_.barrier();
      add_values();
      builder_.barrier();
    });
    const Expr scale =
        builder_.constant({walk_.dtype()}, is_values ? 1 : fusion_.attributes.real("scale"));
    for (int i = 0; i < tiling_.thread_queries; ++i) store_result(i, scale);
  }

  /// The pair's weight, or with a slope, the cotangent of its score.
  Expr coefficient(const Share& query, const Share& key, Expr product, Expr slope) {
    const auto statistic = [&](int64_t column) {
      return walk_.load(fusion_.operands.back(), is_transposed_ ? key.item : query.item, column);
    };
    const Expr weight =
        kernel::exp_of_nonpositive(walk_.score(query, key, product) - statistic(0)) * statistic(1);
    return select(walk_.attends(query, key), slope ? weight * (slope - statistic(2)) : weight, 0.0);
  }

  GradientPart part_;
  /// Its place among the operands.
  std::size_t cotangent_;
  /// The two factors of the slopes.
  Tile query_factors_;
  Tile key_factors_;
};

}  // namespace

bool attention_fits(const TensorType& queries, const TensorType& values, const Target& target) {
  return fits({queries, values.shape}, target);
}

bool attention_gradient_fits(const TensorType& queries, const TensorType& values,
                             const Target& target) {
  return fits(gradient_problem(queries, values.shape, GradientPart::Queries), target) &&
         fits(gradient_problem(queries, values.shape, GradientPart::Values), target);
}

void emit_attention(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  AttentionEmitter(builder, fusion, target).emit();
}

void emit_gradient_part(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  const auto part = static_cast<GradientPart>(fusion.attributes.integer("part"));
  GradientEmitter(builder, fusion, part, target).emit();
}

}  // namespace adjoin::gpu
