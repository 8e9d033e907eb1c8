#include "backends/vulkan/vulkan.hpp"

#include <algorithm>

#include "backends/gpu/exact_floats.hpp"
#include "backends/gpu/shader_backend.hpp"
#include "backends/gpu/word_pairs.hpp"
#include "backends/vulkan/pipeline.hpp"
#include "backends/vulkan/runtime.hpp"
#include "compiler/routing/steps.hpp"
#include "ops/primitives.hpp"

namespace adjoin::vulkan {
namespace {

class Backend final : public gpu::ShaderBackend {
 public:
  explicit Backend(std::shared_ptr<Runtime> runtime)
      : runtime_(std::move(runtime)), exactness_(runtime_->exactness()) {}

  std::shared_ptr<exec::Runtime> runtime() const override { return runtime_; }

  compiler::MatrixUnit matrix_unit(DType half) const override {
    return runtime_->matrix_unit(half);
  }

 private:
  const gpu::Target& target() const override { return runtime_->abilities().target; }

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

  std::shared_ptr<const exec::Executable> build(const compiler::Fusion& fusion) const override {
    const kernel::Kernel kernel = schedule(fusion);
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
  const std::shared_ptr<Runtime> runtime = Runtime::open(index);
  runtime->check_not_lost("start a session");
  return std::make_shared<Backend>(runtime);
}

}  // namespace adjoin::vulkan
