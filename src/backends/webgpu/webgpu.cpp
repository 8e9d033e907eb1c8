#include "backends/webgpu/webgpu.hpp"

#include <algorithm>
#include <map>

#include "backends/gpu/exact_floats.hpp"
#include "backends/gpu/shader_backend.hpp"
#include "backends/gpu/soft_doubles.hpp"
#include "backends/gpu/word_pairs.hpp"
#include "backends/webgpu/context.hpp"
#include "kernel/builder.hpp"

namespace adjoin::webgpu {
namespace {

/// The two parts of a complex number. Software is too slow for arrays of them.
constexpr int64_t kMostDoubles = 2;

void check_size(int64_t bytes, const Abilities& abilities) {
  if (bytes > abilities.binding_bytes) {
    fail<MemoryError>("webgpu: a kernel needs an array of {} bytes, and one on {} holds at most {}",
                      bytes, abilities.name, abilities.binding_bytes);
  }
}

/// Takes `kernel` as `print` does.
std::shared_ptr<const Pipeline> build_pipeline(Runtime& runtime, const kernel::Kernel& kernel,
                                               const Abilities& abilities) {
  const auto pipeline = std::make_shared<Pipeline>();
  pipeline->shader = print(kernel, abilities);
  const std::string source = std::exchange(pipeline->shader.source, {});
  gpu::dump(kernel, source, "wgsl");
  const Bindings& bindings = pipeline->shader.bindings;
  check_size(bindings.spill_bytes, abilities);
  if (!bindings.bound.empty() || bindings.reports_faults)
    pipeline->compute = runtime.queue().compile(source);
  return pipeline;
}

/// Whether subgroups hold as many neighbouring threads as the target says, which nothing promises.
bool has_whole_subgroups(const gpu::Target& target, const gpu::KernelRunner& run) {
  constexpr int kThreads = 128;
  const int mask = target.subgroup_threads - 1;
  kernel::Builder builder({{kernel::Buffer::Space::Output, DType::I32, kThreads}}, DType::I32);
  const kernel::Index thread = builder.threads(kThreads);
  builder.store(0, thread, subgroup_exchange(builder.value(thread), mask) ^ builder.value(thread));
  const std::array arrays = {Array::empty({kThreads}, DType::I32)};
  run(builder.finish(), arrays);
  return std::ranges::count(arrays[0].span<int>(), mask) == kThreads;
}

class Backend final : public gpu::ShaderBackend {
 public:
  /// Measures what the adapter does not tell.
  explicit Backend(std::shared_ptr<Runtime> runtime)
      : runtime_(std::move(runtime)), abilities_(runtime_->abilities()) {
    const gpu::Exactness own{
        .f32 = {true, true, true, true}, .from_f16 = abilities_.f16, .to_f16 = abilities_.f16};
    const auto run = [&](const kernel::Kernel& kernel, std::span<const Array> arrays) {
      gpu::run_alone(*runtime_,
                     build_pipeline(*runtime_, gpu::with_exact_floats(kernel, own), abilities_),
                     arrays);
    };
    exactness_ = gpu::measure_exactness(false, run);
    exactness_.from_f16 &= abilities_.f16;
    exactness_.to_f16 &= abilities_.f16;
    if (abilities_.subgroups && !has_whole_subgroups(abilities_.target, run)) {
      apply_limits(abilities_, "subgroups=0");
    }
  }

  std::shared_ptr<exec::Runtime> runtime() const override { return runtime_; }

 private:
  const gpu::Target& target() const override { return abilities_.target; }

  std::shared_ptr<const exec::Executable> build(const compiler::Fusion& fusion) const override {
    bool has_f64_array = false;
    for (const kernel::Buffer& buffer : fusion.buffers) {
      check_size(buffer.elements * size_bytes(buffer.dtype), abilities_);
      has_f64_array |= buffer.dtype == DType::F64 && buffer.elements > kMostDoubles;
    }
    const std::optional<kernel::Kernel> soft =
        has_f64_array ? std::nullopt : gpu::with_soft_doubles(gpu::schedule(fusion, target()));
    if (!soft) fail<UnsupportedError>("webgpu: this graph needs f64, which WebGPU does not have");
    kernel::Kernel legal = gpu::with_exact_floats(*soft, exactness_);
    if (!abilities_.i64) legal = gpu::with_word_pairs(legal);
    return build_pipeline(*runtime_, legal, abilities_);
  }

  std::shared_ptr<Runtime> runtime_;
  Abilities abilities_;
  gpu::Exactness exactness_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  try {
    std::vector<DeviceInfo> found;
    for (const Abilities& abilities : find_devices()) {
      found.push_back({Device::webgpu(static_cast<int>(found.size())), abilities.name,
                       describe(abilities), 0, abilities.is_software});
    }
    return found;
  } catch (const DeviceError&) {
    return {};
  }
}

std::shared_ptr<exec::Runtime> open_runtime(int index) { return Runtime::open(index); }

std::shared_ptr<compiler::Backend> open_backend(int index) {
  const std::shared_ptr<Runtime> runtime = Runtime::open(index);
  runtime->queue().check_not_lost();
  // One for each runtime, so that it measures once. Like a runtime, it is never destroyed.
  static std::mutex mutex;
  static auto& opened = *new std::map<const Runtime*, std::shared_ptr<Backend>>();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Backend>& backend = opened[runtime.get()];
  if (!backend) backend = std::make_shared<Backend>(runtime);
  return backend;
}

}  // namespace adjoin::webgpu
