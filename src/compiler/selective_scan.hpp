// What every back end's selective scan shares: the two anchors, and how their kernels read, write
// and multiply.
#pragma once

#include <functional>

#include "compiler/fusion.hpp"
#include "ir/graph.hpp"
#include "kernel/builder.hpp"
#include "nn/selective_scan.hpp"

namespace adjoin::compiler {

/// Has the operands of nn::kSelectiveScan. Gives y if `has_y`, the final state, and checkpoints of
/// the shape `checkpoints` unless that is empty.
extern const ir::OpDef kScanForward;

/// Has the operands of nn::kSelectiveScanGradient, with the checkpoints in place of the initial
/// state, and gives its results. Those for b and c are [batch, slices, length, groups, state]: each
/// task sums one of `slices` runs of a group's channels, so that no two add to one element.
extern const ir::OpDef kScanBackward;

/// How a back end cuts up a gradient. Its checkpoints and slices should together take at most three
/// times the memory of x.
struct ScanCuts {
  /// Only the back end's own kernels look inside.
  Shape checkpoints;
  int64_t slices = 1;
};

/// Replaces each selective scan and its gradient by the anchors. Where the graph has both, one
/// forward pass gives the scan's results and the gradient's checkpoints.
Graph with_scan_anchors(const Graph& graph,
                        const std::function<ScanCuts(const nn::ScanExtents&, DType)>& cuts_for);

/// Whether it is one of the two composites that `with_scan_anchors` replaces.
bool is_selective_scan(const ir::OpDef& op);
inline bool is_scan_anchor(const ir::OpDef* op) {
  return op == &kScanForward || op == &kScanBackward;
}

/// The base of the kernels of both anchors. They find a decay as 2^(rate * a), where a step's rate
/// is delta / ln 2.
class ScanKernel {
 protected:
  using At = nn::ScanOperand;
  using Expr = kernel::Expr;

  ScanKernel(kernel::Builder& builder, const Fusion& fusion);

  /// The positions of the backward anchor's last two operands.
  std::size_t y_cotangent() const { return fusion_.operands.size() - 2; }
  std::size_t state_cotangent() const { return fusion_.operands.size() - 1; }

  // The positions of the forward anchor's results.
  bool has_y() const { return fusion_.attributes.integer("has_y") != 0; }
  bool has_checkpoints() const { return !fusion_.attributes.integers("checkpoints").empty(); }
  std::size_t final_state() const { return has_y() ? 1 : 0; }
  std::size_t checkpoints() const { return final_state() + 1; }

  /// In the dtype that it is stored in.
  Expr fetch(std::size_t operand, const Position& position) const;
  Expr read(std::size_t operand, const Position& position) const;
  void write(std::size_t result, const Position& position, Expr value) const;
  /// `x` in the dtype of the state.
  Expr widened(Expr x) const;
  Expr zeros(int lanes) const { return builder_.constant({dtype_, lanes}, 0); }

  static Expr rate_of(Expr delta);
  /// Turns a sum of products with rates into the same with deltas.
  static Expr from_rates(Expr sum);

  /// In a derivative, zero times anything is zero. A backward task first runs with plain products,
  /// and only if that gives a NaN runs again with `is_careful_` set.
  Expr times(Expr a, Expr b) const;
  Expr times_plus(Expr a, Expr b, Expr addend) const;

  kernel::Builder& builder_;
  const Fusion& fusion_;
  nn::ScanExtents extents_;
  DType dtype_;
  bool has_resets_;
  bool is_careful_ = false;
};

}  // namespace adjoin::compiler
