#include "backends/cpu/cpu.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>
#include <vector>

#include "backends/cpu/jit.hpp"
#include "backends/cpu/runtime.hpp"
#include "backends/cpu/schedule.hpp"
#include "backends/cpu/schedules/control.hpp"
#include "compiler/passes/free_early.hpp"
#include "exec/available_threads.hpp"
#include "exec/jobs.hpp"

namespace adjoin::cpu {
namespace {

class Backend final : public compiler::Backend {
 public:
  Backend(int threads, Target target, KernelCompiler compile)
      : threads_(threads),
        runtime_(open_runtime(threads)),
        target_(std::move(target)),
        compile_(std::move(compile)) {}

  std::shared_ptr<exec::Runtime> runtime() const override { return runtime_; }

  bool claims(const ir::Call& call) const override { return cpu::claims(call); }

  Graph lay_out(const Graph& graph) const override { return cpu::lay_out(graph, target_); }

  bool reads_in_place(const ir::OpDef& anchor, std::size_t operand,
                      const compiler::StridedView& view) const override {
    return cpu::reads_in_place(anchor, operand, view);
  }

  bool fuses_epilogue(const ir::OpDef& /*anchor*/) const override { return true; }

  compiler::ReductionLimits reduction_limits() const override { return cpu::reduction_limits(); }

  void merge_steps(compiler::StepList& list,
                   std::span<const exec::Donation> donations) const override {
    compiler::free_early(list, donations);
  }

  std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const compiler::Fusion* const> fusions) override {
    std::vector<kernel::Kernel> kernels(fusions.size());
    exec::run_jobs(fusions.size(), threads_,
                   [&](std::size_t i) { kernels[i] = schedule(*fusions[i], target_); });
    return compile_(kernels);
  }

  std::shared_ptr<const exec::Executable> compile_control(const ir::Node& node) override {
    const std::optional<kernel::Kernel> kernel = schedule_control(node);
    return kernel ? compile_({&*kernel, 1}).front() : nullptr;
  }

 private:
  int threads_;
  std::shared_ptr<exec::Runtime> runtime_;
  Target target_;
  KernelCompiler compile_;
};

}  // namespace

DeviceInfo device_info() {
  const Target& target = host_target();
  const int threads = exec::available_threads();
  return {.device = Device::cpu(),
          .name = target.processor,
          .abilities = fmt::format("{} thread{}, {}-bit vectors", threads, threads == 1 ? "" : "s",
                                   8 * target.vector_bytes),
          .memory_bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE)};
}

std::shared_ptr<compiler::Backend> open_backend(int threads, const Target& target) {
  return open_backend(
      threads, target,
      [=, cache = DiskCache::from_environment()](std::span<const kernel::Kernel> kernels) {
        return compile_kernels(kernels, target, cache, threads);
      });
}

std::shared_ptr<compiler::Backend> open_backend(int threads, const Target& target,
                                                KernelCompiler compile) {
  return std::make_shared<Backend>(threads, target, std::move(compile));
}

}  // namespace adjoin::cpu
