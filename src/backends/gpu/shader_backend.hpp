// What the back ends share that run the GPU schedules as shaders, and nothing else.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "backends/gpu/merge_steps.hpp"
#include "backends/gpu/schedule.hpp"

namespace adjoin::gpu {

class ShaderBackend : public compiler::Backend {
 public:
  bool claims(const ir::Call& call) const override { return gpu::claims(call, target()); }

  Graph lay_out(const Graph& graph) const override { return gpu::lay_out(graph, target()); }

  bool reads_in_place(const ir::OpDef& /*anchor*/, std::size_t /*operand*/,
                      const compiler::StridedView& /*view*/) const override {
    return true;
  }

  bool fuses_epilogue(const ir::OpDef& /*anchor*/) const override { return true; }

  compiler::ReductionLimits reduction_limits() const override { return gpu::reduction_limits(); }

  void merge_steps(compiler::StepList& list,
                   std::span<const exec::Donation> donations) const override {
    gpu::merge_steps(list, donations, target());
  }

  std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const compiler::Fusion* const> fusions) override;

 protected:
  virtual const Target& target() const = 0;
  /// Several threads call it at once.
  virtual std::shared_ptr<const exec::Executable> build(const compiler::Fusion& fusion) const = 0;
};

/// Runs `executable` once. Its arguments are copies of the host's `arrays`, which are then copied
/// back.
void run_alone(exec::Runtime& runtime, std::shared_ptr<const exec::Executable> executable,
               std::span<const Array> arrays);

/// If `ADJOIN_DUMP` names a folder, writes the kernel IR and the shader's `code` there.
void dump(const kernel::Kernel& kernel, std::string_view code, std::string_view extension);

}  // namespace adjoin::gpu
