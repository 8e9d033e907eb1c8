#include "backends/vulkan/vulkan.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "backends/gpu/exact_floats.hpp"
#include "backends/gpu/schedule.hpp"
#include "backends/gpu/word_pairs.hpp"
#include "backends/vulkan/pipeline.hpp"
#include "backends/vulkan/runtime.hpp"
#include "compiler/routing/steps.hpp"
#include "exec/available_threads.hpp"
#include "ops/primitives.hpp"

namespace adjoin::vulkan {
namespace {

class Backend final : public compiler::Backend {
 public:
  explicit Backend(std::shared_ptr<Runtime> runtime)
      : runtime_(std::move(runtime)), exactness_(runtime_->exactness()) {}

  std::shared_ptr<exec::Runtime> runtime() const override { return runtime_; }

  bool claims(const ir::Call& call) const override { return gpu::claims(call, target()); }

  Graph lay_out(const Graph& graph) const override { return gpu::lay_out(graph, target()); }

  bool reads_in_place(const ir::OpDef& /*anchor*/, std::size_t /*operand*/,
                      const compiler::StridedView& /*view*/) const override {
    return true;
  }

  bool fuses_epilogue(const ir::OpDef& /*anchor*/) const override { return true; }

  compiler::MatrixUnit matrix_unit(DType half) const override {
    return runtime_->matrix_unit(half);
  }

  compiler::ReductionLimits reduction_limits() const override { return gpu::reduction_limits(); }

  std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const compiler::Fusion* const> fusions) override {
    constexpr int64_t kMostThreads = 16;
    std::vector<std::shared_ptr<const exec::Executable>> executables(fusions.size());
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
      for (std::size_t i = next++; i < fusions.size(); i = next++) {
        executables[i] = build(schedule(*fusions[i]));
      }
    };
    const auto threads =
        std::min<int64_t>({std::ssize(fusions), exec::available_threads(), kMostThreads});
    std::vector<std::future<void>> helpers;
    for (int i = 1; i < threads; ++i) helpers.push_back(std::async(work));
    work();
    for (std::future<void>& helper : helpers) helper.get();
    return executables;
  }

 private:
  const gpu::Target& target() const { return runtime_->abilities().target; }

  kernel::Kernel schedule(const compiler::Fusion& fusion) const {
    // Attention has no routes, but it too keeps off tiles that failed their check.
    const bool avoids_tiles =
        fusion.anchor == &ops::kDot
            ? compiler::is_kept_wide(fusion)
            : std::ranges::any_of(fusion.operands, [&](const compiler::StridedView& operand) {
                return matrix_unit(operand.type.dtype) == compiler::MatrixUnit::Faulty;
              });
    gpu::Target usable = target();
    if (avoids_tiles) usable.f16_tile = usable.bf16_tile = {};
    return gpu::schedule(fusion, usable);
  }

  std::shared_ptr<const Pipeline> build(const kernel::Kernel& kernel) const {
    for (const kernel::Buffer& buffer : kernel.buffers) {
      runtime_->check_size(buffer.elements * size_bytes(buffer.dtype));
    }
    kernel::Kernel legal = gpu::with_exact_floats(kernel, exactness_);
    if (!runtime_->abilities().i64) legal = gpu::with_word_pairs(legal);
    return build_pipeline(*runtime_, legal, cache_);
  }

  std::shared_ptr<Runtime> runtime_;
  gpu::Exactness exactness_;
  DiskCache cache_ = DiskCache::from_environment();
};

}  // namespace

std::vector<DeviceInfo> devices() {
  try {
    std::vector<DeviceInfo> found;
    for (const Abilities& abilities : find_devices()) {
      found.push_back({Device::vulkan(static_cast<int>(found.size())), abilities.name,
                       describe(abilities), abilities.memory_bytes, abilities.is_software});
    }
    return found;
  } catch (const DeviceError&) {
    return {};
  }
}

std::shared_ptr<exec::Runtime> open_runtime(int index) { return Runtime::open(index); }

std::shared_ptr<compiler::Backend> open_backend(int index) {
  return std::make_shared<Backend>(Runtime::open(index));
}

}  // namespace adjoin::vulkan
