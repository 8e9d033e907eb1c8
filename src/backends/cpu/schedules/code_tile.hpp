// A tile of a quantised product that multiplies the codes themselves, and scales each group's sum.
// No weight is ever formed, which is the faster way for few rows and the only one for int8 rows.
#pragma once

#include <vector>

#include "backends/cpu/schedules/vectors.hpp"
#include "compiler/block_panels.hpp"

namespace adjoin::cpu {

class CodeTile {
 public:
  /// Allocates scratch memory for `rows` staged rows.
  CodeTile(Builder& builder, const compiler::Fusion& fusion, int64_t rows, const Target& target);

  /// Copies a row of the left operand to `slot`, in the form that `multiply` reads.
  void stage(const Index& slot, const Index& row) const;

  /// The products of `height` staged rows, from `slot` on, with one panel.
  std::vector<Expr> multiply(const Index& slot, int height, const Index& panel) const;

 private:
  /// Where a row's span of neighbours is staged.
  struct Place {
    Index slot;
    Index span;
  };

  Index element_at(const Place& place, const Index& element) const;
  Index group_at(const Place& place, int group) const;
  void stage_floats(const Place& place, const Index& first) const;
  void stage_integers(const Place& place, const Index& first) const;

  /// For each row, the sum of one group's codes, less their zero, times the row's elements.
  /// `quad` is the group's first in its block.
  std::vector<Expr> float_sums(const compiler::BlockDecoder& decoder, const Index& quad,
                               const std::vector<Place>& places, int group) const;
  std::vector<Expr> integer_sums(const compiler::BlockDecoder& decoder, const Index& quad,
                                 const std::vector<Place>& places, int group) const;
  void prefetch(const Index& panel, const Index& block, const Index& part) const;

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const BlockFormat& format_;
  bool rounds_;
  bool has_byte_dot_;
  int lanes_;
  int64_t depth_;
  /// Of a span.
  int groups_;
  /// Scratch: the elements, the step of each span, and for each group its first sum and the sum of
  /// its elements.
  int elements_ = 0;
  int steps_ = 0;
  int starts_ = 0;
  int totals_ = 0;
};

}  // namespace adjoin::cpu
