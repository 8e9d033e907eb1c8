#pragma once

#include <algorithm>
#include <limits>

#include "backends/cpu/schedules/square.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/elementwise.hpp"
#include "compiler/fusion.hpp"
#include "ops/halves.hpp"

namespace adjoin::cpu {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The scores of one chunk stay in the first-level cache.
inline constexpr int64_t kMostKeysPerChunk = 144;
inline constexpr int64_t kFewestAttentionProducts = 1 << 16;

/// What the schedules of attention and its gradient share. Where queries are many, each lane is
/// one of them, so the softmax needs no work across lanes.
class AttentionOperands {
 protected:
  AttentionOperands(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        dynamic_(builder, fusion.region),
        dtype_(ops::working_dtype(fusion.operands[0].type.dtype)),
        queries_(fusion.operands[0].type.shape[2]),
        keys_(fusion.operands[1].type.shape[2]),
        width_(fusion.operands[0].type.shape[3]),
        value_width_(fusion.operands[2].type.shape[3]),
        before_(fusion.attributes.integer("before")),
        after_(fusion.attributes.integer("after")),
        has_offset_(fusion.attributes.integer("has_offset") != 0),
        query_extent_(dynamic_.extent(fusion.operands[0], 2)),
        key_extent_(dynamic_.extent(fusion.operands[1], 2)),
        lanes_(tile_lanes(query_extent_.is_dynamic() ? Extent::kLeastLarge : queries_, dtype_,
                          target)) {}

  /// A number of keys that is bounded by the lengths, and so is dynamic if one of them is.
  Extent reach(int64_t keys) const { return Extent::derived(keys, {query_extent_, key_extent_}); }

  int allocate(int64_t elements) const {
    return builder_.allocate(kernel::Buffer::Space::Private, dtype_, elements);
  }
  /// A buffer of `count` vectors.
  int scratch(int64_t count) const { return allocate(count * lanes_); }
  Index slot(const Index& number) const { return (number * lanes_) + builder_.lanes(lanes_); }
  Expr filled(double number) const { return builder_.constant({dtype_, lanes_}, number); }

  /// Fills `buffer` with a vector for each of the `width` columns that `load` reads.
  void turn_into(int buffer, int64_t width,
                 const std::function<Expr(const Index& lane, const Index& column)>& load) const {
    turn_matrix(builder_, lanes_, width, square_side(), load,
                [&](const Index& lane, const Index& column, Expr value) {
                  builder_.store(buffer, (column * lanes_) + lane, value);
                });
  }
  int square_side() const { return std::min(kSquareSide, lanes_); }

  Expr read(std::size_t operand, const Index& row, const Index& column) const {
    const compiler::StridedView& view = fusion_.operands[operand];
    const int64_t group = fusion_.operands[0].type.shape[1] / view.type.shape[1];
    return compiler::widen(
        builder_.load(view.buffer, dynamic_.at(view, {batch_, head_ / group, row, column})));
  }

  /// The position of the running batch's first query.
  Index offset() const {
    if (!has_offset_) return 0;
    const compiler::StridedView& view = fusion_.operands.back();
    return builder_.index(builder_.load(view.buffer, dynamic_.at(view, {batch_, 0, 0, 0})),
                          {0, key_extent_.index().range().high});
  }

  /// Whether some query may be too late for the first key.
  bool has_left_edge() const { return before_ < queries_ + (has_offset_ ? keys_ : 0); }

  /// The first key that a query from `first` on reaches, and the end of those that `count` do.
  Index first_key_for(const Index& first) const {
    return has_left_edge() ? builder_.max(offset() + first - before_, 0) : 0;
  }
  Index end_key_for(const Index& first, int64_t count) const {
    return builder_.min(offset() + first + count + reach(after_).index(), key_extent_.index());
  }

  /// The score of `key`, from its product with the queries.
  Expr adjusted(Expr product, const Index& key) const {
    const ir::Attributes& attributes = fusion_.attributes;
    const Expr score = product * attributes.real("scale");
    const bool has_bias = attributes.integer("has_bias") != 0;
    return masked(has_bias ? score + read(3, query_, key) : score, key, -kInfinity);
  }

  /// `x`, with `fill` for the queries that do not attend to `key`.
  Expr masked(Expr x, const Index& key, double fill) const {
    const ir::Attributes& attributes = fusion_.attributes;
    if (attributes.integer("has_mask") != 0) {
      x = select(read(3 + attributes.integer("has_bias"), query_, key), x, fill);
    }
    if (has_left_edge() || after_ < keys_) {
      x = select(inside(builder_, key - query_ - offset() + reach(before_).index(),
                        reach(before_ + after_ + 1)),
                 x, fill);
    }
    return x;
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  DynamicIndices dynamic_;
  DType dtype_;
  int64_t queries_;
  int64_t keys_;
  int64_t width_;
  int64_t value_width_;
  int64_t before_;
  int64_t after_;
  bool has_offset_;
  /// `queries_` and `keys_` again, for a kernel that serves other lengths too.
  Extent query_extent_;
  Extent key_extent_;
  int lanes_;
  /// Where the running task is.
  Index batch_;
  Index head_;
  Index query_;
};

}  // namespace adjoin::cpu
