// What every schedule of attention shares: a workgroup keeps a tile of one head's queries, tiles of
// keys pass by, and a running softmax turns their products into weights.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "backends/gpu/staging.hpp"
#include "backends/gpu/threads.hpp"

namespace adjoin::gpu {

/// What a thread knows of one query from the keys so far. The sums are of exp(score - peak).
struct Running {
  kernel::Variable peak;
  /// Over this thread's keys alone.
  kernel::Variable total;
  std::vector<kernel::Variable> result;
};

/// How a workgroup shares out its work.
struct WalkShape {
  /// In a tile.
  int64_t queries = 1;
  int64_t keys = 1;
  int threads = 1;
  /// So many neighbouring threads share a query, and split its keys.
  int members = 1;
  /// If so, "query" means a key in this class, and "key" a query.
  bool is_transposed = false;
  /// Whether the weights take the device's own exponential, whose last few bits may be off.
  bool uses_exp2 = false;
};

/// What to subtract from scores whose greatest is `peak`: that, or 0 if all are minus infinity.
kernel::Expr shift_for(kernel::Expr peak);

/// An f32 weight as the sum of two `half` numbers, which keeps most of its digits. The first falls
/// a little short, so that both are positive and an infinite value gives infinity.
std::array<kernel::Expr, 2> split_weight(kernel::Expr weight, DType half);

class AttentionWalk {
 public:
  AttentionWalk(kernel::Builder& builder, const compiler::Fusion& fusion, const WalkShape& shape);
  /// For a schedule that deals out the work itself. `place` is the batch, the head and the tile of
  /// queries.
  AttentionWalk(kernel::Builder& builder, const compiler::Fusion& fusion, const WalkShape& shape,
                const kernel::Position& place);

  /// That of all arithmetic: f64 or f32.
  DType dtype() const { return dtype_; }
  const kernel::Index& thread() const { return thread_; }
  const kernel::Index& first_query() const { return first_query_; }
  /// Where this workgroup's matrix is in an operand.
  kernel::Position head_in(const compiler::StridedView& operand) const;
  /// An element of that matrix, widened.
  kernel::Expr load(const compiler::StridedView& operand, const kernel::Index& row,
                    const kernel::Index& column) const;

  /// Starts copying the workgroup's queries to `block`.
  Transfer fetch_queries(const SharedBlock& block, const Target& target) const;
  /// Likewise a tile of keys, which `block` holds transposed, and one of values.
  Transfer fetch_keys(const kernel::Index& first, const SharedBlock& block,
                      const Target& target) const;
  Transfer fetch_values(const kernel::Index& first, const SharedBlock& block,
                        const Target& target) const;

  /// The first tile of keys that is within some query's window, and the one after the last.
  std::pair<kernel::Index, kernel::Index> tiles_in_reach() const;
  /// Runs `body` with the first key of each of those.
  void for_each_tile(const std::function<void(const kernel::Index&)>& body) const;
  Share query(const kernel::Index& row) const;
  /// `number` may be a vector of keys.
  Share key(const kernel::Index& number) const { return {builder_, number, key_count_}; }

  /// False for a key that is masked, outside the window or past the end.
  kernel::Expr attends(const Share& query, const Share& key) const;
  kernel::Expr score(const Share& query, const Share& key, kernel::Expr product) const;

  kernel::Expr exp_of_nonpositive(kernel::Expr x) const;
  std::vector<kernel::Variable> zeros(int64_t count, int lanes) const;
  /// A query starts with `vectors` sums of `lanes` lanes.
  Running start(int64_t vectors, int lanes) const;
  /// Turns this thread's scores of a query into weights, and rescales its sums to match.
  std::vector<kernel::Expr> weigh(const Running& running,
                                  const std::vector<kernel::Expr>& scores) const;
  kernel::Expr team_sum(const kernel::Variable& part) const;
  /// What makes a query's weights sum to 1, or 0 if it has none.
  kernel::Expr normalizer(const Running& running) const;

  /// Runs the epilogue on an element or a vector of the result.
  void store(const Share& query, const kernel::Index& column, kernel::Expr value) const;
  /// Stores a query's sums times `scale`. A team's members take turns at the vectors of a row.
  void store_result(const Share& query, const Running& running, kernel::Expr scale) const;

 private:
  /// Of the bias or the mask.
  kernel::Expr load_pair(int64_t operand, const Share& query, const Share& key) const;

  kernel::Builder& builder_;
  const compiler::Fusion& fusion_;
  WalkShape shape_;
  DType dtype_;
  int64_t query_count_;
  int64_t key_count_;
  int64_t before_;
  int64_t after_;
  kernel::Index thread_;
  kernel::Index batch_;
  kernel::Index head_;
  kernel::Index first_query_;
  /// Query i is at position `offset_ + i`, which is below `position_count_`.
  kernel::Index offset_;
  int64_t position_count_ = 0;
};

}  // namespace adjoin::gpu
