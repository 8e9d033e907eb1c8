#include "support/simulated_gpu.hpp"

#include <cstring>

#include "backends/gpu/merge_steps.hpp"
#include "backends/gpu/schedule.hpp"
#include "base/fail.hpp"
#include "base/host_memory.hpp"
#include "compiler/compile.hpp"
#include "ops/primitives.hpp"
#include "support/kernel_interpreter.hpp"

namespace adjoin::test {
namespace {

using kernel::Buffer;
using kernel::Kernel;

struct SimulatedKernel final : exec::Executable {
  explicit SimulatedKernel(Kernel code) : code(std::move(code)) {}
  std::string describe() const override { return "simulated"; }

  Kernel code;
};

/// Holds a plan's constants. SimulatedGpu runs plans itself. It passes for a GPU, so that an
/// operation with a kernel for the CPU alone goes the way that it would on one.
struct HostRuntime final : exec::Runtime {
  Device device() const override { return {DeviceKind::Vulkan}; }
  std::shared_ptr<void> allocate(int64_t bytes) override { return allocate_host(bytes); }
  void upload(void* target, const void* host, int64_t bytes) override { copy(target, host, bytes); }
  void download(void* host, const void* source, int64_t bytes) override {
    copy(host, source, bytes);
  }
  void copy(void* target, const void* source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }
  std::unique_ptr<exec::Context> make_context(const exec::Plan& /*plan*/) override {
    throw UnsupportedError("a simulated GPU has no contexts");
  }
};

Array poisoned(const TensorType& type) {
  Array array = Array::empty(type.shape, type.dtype);
  std::memset(array.data(), kPoison, array.size_bytes());
  return array;
}

}  // namespace

std::shared_ptr<exec::Runtime> SimulatedGpu::runtime() const {
  static const auto runtime = std::make_shared<HostRuntime>();
  return runtime;
}

bool SimulatedGpu::claims(const ir::Call& call) const { return gpu::claims(call, target_); }

Graph SimulatedGpu::lay_out(const Graph& graph) const { return gpu::lay_out(graph, target_); }

compiler::ReductionLimits SimulatedGpu::reduction_limits() const { return gpu::reduction_limits(); }

void SimulatedGpu::merge_steps(compiler::StepList& list,
                               std::span<const exec::Donation> donations) const {
  if (!route_) gpu::merge_steps(list, donations, target_);
}

std::vector<std::shared_ptr<const exec::Executable>> SimulatedGpu::compile(
    std::span<const compiler::Fusion* const> fusions) {
  std::vector<std::shared_ptr<const exec::Executable>> executables;
  for (const compiler::Fusion* fusion : fusions) {
    const Kernel& kernel = kernels_.emplace_back(
        route_ && fusion->anchor == &ops::kDot ? gpu::schedule_product(*fusion, *route_, target_)
                                               : gpu::schedule(*fusion, target_));
    int64_t shared_bytes = 0;
    for (const Buffer& buffer : kernel.buffers) {
      if (buffer.space != Buffer::Space::Shared) continue;
      shared_bytes += buffer.elements * size_bytes(buffer.dtype);
    }
    const int64_t room = kernel.block_product ? target_.block_product_bytes : target_.shared_bytes;
    ensure(shared_bytes <= room && kernel.threads <= target_.workgroup_threads,
           "a kernel fits its target");
    executables.push_back(std::make_shared<SimulatedKernel>(kernel));
  }
  return executables;
}

std::vector<Array> SimulatedGpu::run(const Graph& graph, const std::vector<Array>& inputs) {
  const compiler::Compilation compilation = compiler::compile(graph, *this, {});
  std::vector<Array> held(compilation.held_count);
  for (const compiler::Preparation& preparation : compilation.preparations) {
    compiler::HeldIndex position = preparation.first_result;
    for (const Array& result : run(preparation.plan, {})) held[position++] = result;
  }
  std::vector<Array> table = inputs;
  for (const compiler::HeldIndex source : compilation.sources) table.push_back(held[source]);
  return run(compilation.plan, std::move(table));
}

std::vector<Array> SimulatedGpu::run(const exec::Plan& plan, std::vector<Array> table) const {
  table.insert(table.end(), plan.constants.begin(), plan.constants.end());
  for (const TensorType& type : plan.outputs) table.push_back(poisoned(type));
  std::vector<std::byte> arena(plan.arena_bytes, std::byte{kPoison});
  for (const exec::Step& step : plan.steps) {
    std::vector<std::byte*> arguments;
    for (const exec::Slot& slot : step.buffers) {
      arguments.push_back(slot.space == exec::Slot::Space::Table
                              ? static_cast<std::byte*>(table[slot.position].data())
                              : arena.data() + slot.position);
    }
    if (const auto* call = std::get_if<exec::HostCall>(&step.action)) {
      exec::call_on_host(*runtime(), *call, std::vector<void*>(arguments.begin(), arguments.end()));
      continue;
    }
    const auto& executable = std::get<std::shared_ptr<const exec::Executable>>(step.action);
    const Kernel& kernel = static_cast<const SimulatedKernel&>(*executable).code;
    interpret(kernel, std::move(arguments), target_.subgroup_threads);
  }
  return {table.end() - std::ssize(plan.outputs), table.end()};
}

}  // namespace adjoin::test
