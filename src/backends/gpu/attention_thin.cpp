// A team of neighbouring threads splits the width of a key. Each team keeps a running softmax over
// keys of its own, and they join their sums at the end.
#include "backends/gpu/attention_thin.hpp"

#include <vector>

#include "adjoin/ops.hpp"
#include "backends/gpu/attention_walk.hpp"
#include "base/divisors.hpp"
#include "base/dtype_info.hpp"
#include "compiler/region_emitter.hpp"
#include "ir/graph.hpp"
#include "kernel/math.hpp"
#include "nn/composites.hpp"

namespace adjoin::gpu {
namespace {

using compiler::StridedView;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Variable;

constexpr int64_t kMostQueries = 4;
constexpr int64_t kFewestKeys = 32;
/// One workgroup reads so many keys sooner than a second kernel could join pieces.
constexpr int64_t kMostKeysInOnePiece = 1024;
constexpr int64_t kFewestKeysOfPiece = 512;
constexpr int kMostPieces = 32;
constexpr int kSubgroups = 8;
/// How many loads of keys a thread has in flight, beside as many of values.
constexpr int64_t kLoads = 4;
constexpr int64_t kMostAccumulators = 32;
/// A piece's sums are followed by its peak and its total.
constexpr int64_t kStatistics = 2;

/// Gives [batch, heads, queries, pieces * (value width + kStatistics)].
std::vector<TensorType> infer_pieces(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                     const ir::Attributes& attributes) {
  TensorType result = operands[0];
  result.shape[3] = attributes.integer("pieces") * (operands[2].shape[3] + kStatistics);
  return {result};
}

std::vector<TensorType> infer_join(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                   const ir::Attributes& attributes) {
  TensorType result = operands[0];
  result.shape[3] = (result.shape[3] / attributes.integer("pieces")) - kStatistics;
  return {result};
}

constexpr ir::OpDef kPieces{.name = "attention_pieces",
                            .infer = infer_pieces,
                            .precision_class = ir::PrecisionClass::Product};
constexpr ir::OpDef kJoin{.name = "attention_join", .infer = infer_join};

bool has_few_queries(const Shape& queries, const Shape& keys) {
  return queries[2] <= kMostQueries && keys[2] >= kFewestKeys;
}

/// What some keys give one element of the result. The two sums are of exp(score - peak).
struct Partial {
  Expr peak;
  Expr total;
  Expr sum;

  Expr normalized() const { return sum * select(equal(total, 0.0), 0.0, 1.0 / total); }
};

/// Joins the lanes of `parts` in each team of `members` neighbouring threads.
Partial joined(const Partial& parts, int members, const std::function<Expr(Expr)>& exp) {
  const auto over_all = [&](Expr x, const std::function<Expr(Expr, Expr)>& combine) {
    return combine_in_subgroup(reduce_lanes(x, combine), members, combine);
  };
  const Expr peak = over_all(parts.peak, greater_of);
  const Expr scales = exp(parts.peak - shift_for(peak));
  return {peak, over_all(parts.total * scales, sum_of), over_all(parts.sum * scales, sum_of)};
}

/// How a team's members share a row of keys or of values.
struct RowCut {
  RowCut(const StridedView& view, const Target& target)
      : lanes(lanes_dividing(view.type.shape[3], target.widest_load(view.type.dtype))),
        vectors(view.type.shape[3] / lanes) {}

  int lanes;
  int64_t vectors;
};

struct Tiling {
  RowCut keys;
  RowCut values;
  int threads = 1;
  int members = 1;
  /// How many keys a team takes from each tile.
  int64_t team_keys = 1;
  int64_t pieces = 1;
  /// How many heads of a group share a workgroup, and so its loads.
  int64_t heads = 1;
  /// How many tiles a workgroup asks for while the kernel ahead of it may still be writing some.
  int64_t prefetched_tiles = 0;

  int64_t parts(const RowCut& cut) const { return divide_up(cut.vectors, members); }
  int teams() const { return threads / members; }
  int64_t tile_keys() const { return team_keys * teams(); }
};

/// Where the subgroups leave their sums and statistics for one head: a column each.
BlockLayout parts_layout(const compiler::Fusion& fusion, int subgroups) {
  const DType dtype = arithmetic_dtype(fusion.operands[0].type.dtype);
  return {dtype, fusion.operands[2].type.shape[3] + kStatistics, subgroups, true,
          size_bytes(dtype)};
}

Tiling choose_tiling(const compiler::Fusion& fusion, const Target& target) {
  const TensorType& q = fusion.operands[0].type;
  const Shape& v = fusion.operands[2].type.shape;
  Tiling tiling{{fusion.operands[1], target}, {fusion.operands[2], target}};
  tiling.threads = std::min(kSubgroups * target.subgroup_threads, target.workgroup_threads);
  tiling.members = power_of_two_covering(std::max(tiling.keys.vectors, tiling.values.vectors), 1,
                                         target.subgroup_threads);
  if (fusion.anchor == &kPieces) tiling.pieces = fusion.attributes.integer("pieces");
  if (target.compiles_slowly) return tiling;

  if (target.overlaps_kernels) tiling.prefetched_tiles = 2;
  const int64_t parts = std::max(tiling.parts(tiling.keys), tiling.parts(tiling.values));
  tiling.team_keys = std::clamp<int64_t>(kLoads / parts, 1, divide_up(v[2], tiling.teams()));
  const int64_t tasks = q.shape[0] * q.shape[1] * q.shape[2] * tiling.pieces;
  const int64_t head_bytes = parts_layout(fusion, tiling.threads / target.subgroup_threads).bytes();
  const int64_t group = q.shape[1] / v[1];
  tiling.heads =
      std::clamp<int64_t>(std::min({tasks / target.processors, target.shared_bytes / head_bytes,
                                    kMostAccumulators / (parts * tiling.values.lanes)}),
                          1, group);
  tiling.heads = largest_divisor(group, tiling.heads);
  return tiling;
}

class Emitter {
 public:
  Emitter(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        tiling_(choose_tiling(fusion, target)),
        subgroup_threads_(target.subgroup_threads),
        thread_(builder.threads(tiling_.threads)),
        member_(thread_ % tiling_.members) {
    const TensorType& q = fusion.operands[0].type;
    const Shape grid = {q.shape[0], q.shape[2], tiling_.pieces, q.shape[1] / tiling_.heads};
    const kernel::Position place = kernel::unflatten(builder.tasks(element_count(grid)), grid);
    piece_ = place[2];
    const WalkShape shape{.keys = tiling_.tile_keys(),
                          .threads = tiling_.threads,
                          .uses_exp2 = target.has_exp2 && is_half(fusion.operands[2].type.dtype)};
    for (int64_t i = 0; i < tiling_.heads; ++i) {
      const AttentionWalk walk(builder, fusion, shape,
                               {place[0], (place[3] * tiling_.heads) + i, place[1]});
      heads_.push_back({walk, walk.start(tiling_.parts(tiling_.values), tiling_.values.lanes), {}});
    }
  }

  void emit() {
    const AttentionWalk& walk = heads_.front().walk;
    for (Head& head : heads_) head.query = load_row(head.walk, 0, walk.first_query());
    // Pieces take turns at the tiles, so they share out however many are within reach.
    const auto [first, end] = walk.tiles_in_reach();
    const auto tile_of = [&, first = first](const Index& turn) {
      return first + piece_ + (turn * tiling_.pieces);
    };
    const Index turns = (end - first - piece_ + (tiling_.pieces - 1)) / tiling_.pieces;
    for (int64_t turn = 0; turn < tiling_.prefetched_tiles; ++turn) prefetch_tile(tile_of(turn));
    std::vector<Variable> held;
    for (const Expr vector : load_tile(tile_of(0))) held.emplace_back(vector);
    builder_.loop(0, turns, [&](const Index& turn) {
      const std::vector<Expr> next = load_tile(tile_of(builder_.min(turn + 1, turns - 1)));
      for (const Head& head : heads_) add_tile(head, tile_of(turn), held);
      for (std::size_t i = 0; i < held.size(); ++i) held[i].set(next[i]);
    });
    store();
  }

 private:
  struct Head {
    AttentionWalk walk;
    Running running;
    std::vector<Expr> query;
  };

  Share vector_of(const RowCut& cut, int64_t part) const {
    return {builder_, member_ + (part * tiling_.members), cut.vectors};
  }

  Index columns_of(const RowCut& cut, int64_t part) const {
    return (vector_of(cut, part).item * cut.lanes) + builder_.lanes(cut.lanes);
  }

  /// This thread's vectors of a row of q, k or v.
  std::vector<Expr> load_row(const AttentionWalk& walk, int operand, const Index& row) const {
    const RowCut& cut = operand == 2 ? tiling_.values : tiling_.keys;
    std::vector<Expr> vectors;
    for (int64_t part = 0; part < tiling_.parts(cut); ++part) {
      vectors.push_back(
          splat(walk.load(fusion_.operands[operand], row, columns_of(cut, part)), cut.lanes));
    }
    return vectors;
  }

  Share key_of(const Index& tile, int64_t number) const {
    return heads_.front().walk.key((tile * tiling_.tile_keys()) + (number * tiling_.teams()) +
                                   (thread_ / tiling_.members));
  }

  /// This thread's vectors of each of its team's keys, and then those of their values.
  std::vector<Expr> load_tile(const Index& tile) const {
    std::vector<Expr> vectors;
    for (const int operand : {1, 2}) {
      for (int64_t number = 0; number < tiling_.team_keys; ++number) {
        const std::vector<Expr> row =
            load_row(heads_.front().walk, operand, key_of(tile, number).item);
        vectors.insert(vectors.end(), row.begin(), row.end());
      }
    }
    return vectors;
  }

  void prefetch_tile(const Index& tile) const {
    for (const StridedView& view : std::span(fusion_.operands).subspan(1, 2)) {
      for (int64_t number = 0; number < tiling_.team_keys; ++number) {
        kernel::Position position = heads_.front().walk.head_in(view);
        position.insert(position.end(), {key_of(tile, number).item,
                                         member_ * view.type.shape[3] / tiling_.members});
        builder_.prefetch(view.buffer, view.at(position));
      }
    }
  }

  void add_tile(const Head& head, const Index& tile, const std::vector<Variable>& held) const {
    auto vector = held.begin();
    std::vector<Expr> scores;
    for (int64_t number = 0; number < tiling_.team_keys; ++number) {
      Expr product = builder_.constant({head.walk.dtype()}, 0);
      for (int64_t part = 0; part < std::ssize(head.query); ++part) {
        product = select(vector_of(tiling_.keys, part).is_real,
                         add_products(head.query[part], (vector++)->get(), product), product);
      }
      scores.push_back(head.walk.score(head.walk.query(0), key_of(tile, number),
                                       combine_in_subgroup(product, tiling_.members, sum_of)));
    }
    const std::vector<Expr> weights = head.walk.weigh(head.running, scores);
    for (int64_t number = 0; number < tiling_.team_keys; ++number) {
      for (const Variable& sum : head.running.result) {
        const Expr before = sum.get();
        sum.set(select(key_of(tile, number).is_real,
                       fma(weights[number], (vector++)->get(), before), before));
      }
    }
  }

  /// Combines a scalar over the teams of a subgroup.
  Expr over_teams(Expr scalar, const std::function<Expr(Expr, Expr)>& combine) const {
    for (int mask = tiling_.members; mask < subgroup_threads_; mask *= 2) {
      scalar = combine(scalar, subgroup_exchange(scalar, mask));
    }
    return scalar;
  }

  /// Joins the teams of each subgroup, and leaves a column of `parts` for each subgroup.
  void share_with_workgroup(const Head& head, const SharedBlock& parts) const {
    const int64_t width = parts.layout().rows - kStatistics;
    const Index subgroup = thread_ / subgroup_threads_;
    const Expr is_first_team = builder_.inside(thread_ % subgroup_threads_, tiling_.members);
    const Expr peak = over_teams(head.running.peak.get(), greater_of);
    const Expr scale = head.walk.exp_of_nonpositive(head.running.peak.get() - shift_for(peak));
    const Expr total = over_teams(head.running.total.get() * scale, sum_of);
    builder_.when(builder_.inside(thread_ % subgroup_threads_, 1), [&] {
      parts.store(width, subgroup, peak);
      parts.store(width + 1, subgroup, total);
    });
    for (int64_t part = 0; part < std::ssize(head.running.result); ++part) {
      const Expr own = head.running.result[part].get() * scale;
      std::vector<Expr> sums;
      for (int lane = 0; lane < own.lanes(); ++lane) {
        sums.push_back(over_teams(extract(own, lane), sum_of));
      }
      const Share vector = vector_of(tiling_.values, part);
      builder_.when(is_first_team & vector.is_real, [&] {
        for (int lane = 0; lane < own.lanes(); ++lane) {
          parts.store((vector.item * own.lanes()) + lane, subgroup, sums[lane]);
        }
      });
    }
  }

  void store() const {
    const int64_t width = fusion_.operands[2].type.shape[3];
    const int subgroups = tiling_.threads / subgroup_threads_;
    std::vector<SharedBlock> parts;
    for (const Head& head : heads_) {
      parts.emplace_back(builder_, parts_layout(fusion_, subgroups));
      share_with_workgroup(head, parts.back());
    }
    builder_.barrier();
    builder_.loop(0, divide_up(width, tiling_.threads), [&](const Index& round) {
      const Share column(builder_, (round * tiling_.threads) + thread_, width);
      builder_.when(column.is_real, [&] {
        for (std::size_t i = 0; i < heads_.size(); ++i) {
          const auto row = [&](const Index& at) {
            return parts[i].load(at, builder_.lanes(subgroups));
          };
          store(heads_[i].walk, column.item, {row(width), row(width + 1), row(column.item)});
        }
      });
    });
  }

  void store(const AttentionWalk& walk, const Index& column, const Partial& parts) const {
    const Partial whole = joined(parts, 1, [&](Expr x) { return walk.exp_of_nonpositive(x); });
    if (fusion_.anchor != &kPieces) {
      walk.store(walk.query(0), column, whole.normalized());
      return;
    }
    const int64_t width = fusion_.operands[2].type.shape[3];
    const Index first = piece_ * (width + kStatistics);
    walk.store(walk.query(0), first + column, whole.sum);
    builder_.when(builder_.inside(column, 1), [&] {
      walk.store(walk.query(0), first + width, whole.peak);
      walk.store(walk.query(0), first + width + 1, whole.total);
    });
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  Tiling tiling_;
  int subgroup_threads_;
  Index thread_;
  Index member_;
  Index piece_;
  std::vector<Head> heads_;
};

/// A team of threads takes each element of the result, and shares out its pieces.
void emit_join(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  const Shape& shape = fusion.region.extents;
  const auto count = static_cast<int>(fusion.attributes.integer("pieces"));
  const int members = std::min(count, target.subgroup_threads);
  const Index thread = thread_among(builder, element_count(shape) * members);
  const Share share(builder, thread / members, element_count(shape));
  const kernel::Position position = kernel::unflatten(share.item, shape);
  const Index pieces = (builder.lanes(count / members) * members) + (thread % members);
  const auto load = [&](const Index& column) {
    kernel::Position source = position;
    source[3] = (pieces * (shape[3] + kStatistics)) + column;
    return builder.load(fusion.operands[0].buffer, fusion.operands[0].at(source));
  };
  const Partial whole = joined({load(shape[3]), load(shape[3] + 1), load(position[3])}, members,
                               kernel::exp_of_nonpositive);
  builder.when(share.is_real & builder.inside(thread % members, 1), [&] {
    compiler::emit_epilogue(builder, fusion.region, position, whole.normalized());
  });
}

}  // namespace

Value attention_in_pieces(const ir::Call& call, const Target& target) {
  const Shape& q = call.operands[0].shape();
  const Shape& k = call.operands[1].shape();
  if (!has_few_queries(q, k) || k[2] <= kMostKeysInOnePiece) return {};
  const int64_t wanted = divide_up(target.processors, q[0] * k[1] * q[2]);
  const int64_t pieces =
      power_of_two_covering(std::min(wanted, k[2] / kFewestKeysOfPiece), 1, kMostPieces);
  if (pieces == 1) return {};
  const std::vector<Value> operands(call.operands.begin(), call.operands.end());
  return ir::apply(kJoin, {ir::apply(kPieces, operands, call.attributes.with("pieces", pieces))},
                   {{"pieces", pieces}});
}

bool is_thin_attention(const compiler::Fusion& fusion) {
  return fusion.anchor == &kPieces || fusion.anchor == &kJoin ||
         (fusion.anchor == &nn::kAttention &&
          has_few_queries(fusion.operands[0].type.shape, fusion.operands[1].type.shape));
}

void emit_thin_attention(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  if (fusion.anchor == &kJoin) {
    emit_join(builder, fusion, target);
  } else {
    Emitter(builder, fusion, target).emit();
  }
}

}  // namespace adjoin::gpu
