// What the compiler needs of a back end.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compiler/fusion.hpp"
#include "exec/runtime.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

struct StepList;

/// The longest reductions that one kernel should do; longer ones become a tree of kernels. This
/// bounds rounding error and exposes parallelism. It must not depend on the thread count.
struct ReductionLimits {
  /// For a row that is contiguous in memory, and so is shared among lanes or threads.
  int64_t row = 0;
  /// The length of the pieces that a longer row is cut into.
  int64_t row_piece = 0;
  /// For a row that one lane or thread walks alone: both the limit and the length of a piece.
  int64_t column = 0;
};

/// What a device has for multiplying one kind of half.
enum class MatrixUnit : std::uint8_t {
  Unrouted,  ///< The back end has one route for each product, whatever the device has.
  Missing,
  Faulty,  ///< Its kernel failed a check on this device.
  Sound,
};

/// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::shared_ptr<exec::Runtime> runtime() const = 0;

  /// Whether the back end runs this composite or `dot` as an anchor. Otherwise the compiler
  /// expands it and fuses the parts. It never asks about empty, f16 or bf16 operands.
  virtual bool claims(const ir::Call& call) const = 0;

  /// Rewrites claimed operations into the layouts that their kernels read. Written as ordinary
  /// graph operations, packing is fused, and hoisted if it depends on parameters alone.
  virtual Graph lay_out(const Graph& graph) const { return graph; }

  /// Whether `anchor` can read that operand in place. It must accept a dense one.
  virtual bool reads_in_place(const ir::OpDef& anchor, std::size_t operand,
                              const StridedView& view) const = 0;

  virtual bool fuses_epilogue(const ir::OpDef& anchor) const = 0;

  /// Unless it is `Unrouted`, `compile` must heed `is_kept_wide`: see compiler/routing/steps.hpp.
  virtual MatrixUnit matrix_unit(DType /*half*/) const { return MatrixUnit::Unrouted; }

  virtual ReductionLimits reduction_limits() const = 0;

  /// The last pass over the steps of a run, which may merge them or change their order.
  virtual void merge_steps(StepList& /*list*/,
                           std::span<const exec::Donation> /*donations*/) const {}

  /// An executable for each fusion. They are all different, and come together so that the back end
  /// can compile them in a batch or in parallel.
  virtual std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const Fusion* const> fusions) = 0;

  /// A whole loop or `cond` as one kernel, whose arguments are the node's operands and then its
  /// results. Null if the host had better drive it.
  virtual std::shared_ptr<const exec::Executable> compile_control(const ir::Node& /*node*/) {
    return nullptr;
  }
};

}  // namespace adjoin::compiler
