// A GPU made of an interpreter of kernel IR, so that the GPU schedules are tested on any machine.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/gpu/product.hpp"
#include "compiler/backend.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::test {

/// Stricter than a real GPU. It throws for an access that is out of range or not aligned as it
/// claims, and for threads that part ways at a barrier or an exchange. Memory starts as NaN, and
/// each subgroup runs as far ahead as it may, so a missing store or barrier gives a wrong result.
class SimulatedGpu final : public compiler::Backend {
 public:
  /// Every product takes `route`, if there is one.
  explicit SimulatedGpu(gpu::Target target, std::optional<gpu::ProductRoute> route = {})
      : target_(target), route_(route) {}

  /// Compiles and runs a graph that has no parameters. Throws IndexError for a fault.
  std::vector<Array> run(const Graph& graph, const std::vector<Array>& inputs);
  /// Every kernel that was compiled so far.
  const std::vector<kernel::Kernel>& kernels() const { return kernels_; }

  std::shared_ptr<exec::Runtime> runtime() const override;
  bool claims(const ir::Call& call) const override;
  Graph lay_out(const Graph& graph) const override;
  bool reads_in_place(const ir::OpDef& /*anchor*/, std::size_t /*operand*/,
                      const compiler::StridedView& /*view*/) const override {
    return true;
  }
  bool fuses_epilogue(const ir::OpDef& /*anchor*/) const override { return true; }
  compiler::ReductionLimits reduction_limits() const override;
  void merge_steps(compiler::StepList& list,
                   std::span<const exec::Donation> donations) const override;
  std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const compiler::Fusion* const> fusions) override;

 private:
  std::vector<Array> run(const exec::Plan& plan, std::vector<Array> table) const;

  gpu::Target target_;
  std::optional<gpu::ProductRoute> route_;
  std::vector<kernel::Kernel> kernels_;
};

}  // namespace adjoin::test
