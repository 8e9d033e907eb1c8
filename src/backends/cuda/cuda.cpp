#include "backends/cuda/cuda.hpp"

#include <limits>

#include "backends/cuda/block_product.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/printer.hpp"
#include "backends/cuda/product.hpp"
#include "backends/cuda/runtime.hpp"
#include "backends/gpu/merge_steps.hpp"
#include "backends/gpu/schedule.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "ops/primitives.hpp"

namespace adjoin::cuda {
namespace {

/// CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
constexpr int kMostDynamicSharedBytes = 8;

gpu::Target target_of(const Properties& properties) {
  const gpu::TileShape tile =
      properties.architecture >= 80 ? gpu::TileShape{16, 16, 16} : gpu::TileShape{};
  return {.subgroup_threads = 32,
          .workgroup_threads = 256,
          .shared_bytes = 48 << 10,
          .vector_bytes = kArgumentAlignment,
          .processors = properties.processors,
          .has_exp2 = true,
          .overlaps_kernels = properties.architecture >= 90 && driver().records_overlap,
          .f16_tile = tile,
          .bf16_tile = tile,
          .has_open_tiles = tile.exists(),
          .block_product_bytes =
              properties.architecture == kBlockProductArchitecture ? properties.shared_bytes : 0};
}

struct Grid {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned shared_bytes = 0;
  /// Whether the kernel itself waits for the one ahead of it.
  bool waits = false;
  std::shared_ptr<const kernel::BlockProduct> product;
};

Grid grid_of(const kernel::Kernel& kernel, bool waits) {
  constexpr int64_t kMostBlocks = std::numeric_limits<std::int32_t>::max();
  if (kernel.tasks > kMostBlocks) {
    fail<UnsupportedError>("cuda: a kernel needs {} blocks of threads, and the limit is {}",
                           kernel.tasks, kMostBlocks);
  }
  const auto [blocks, threads, shared_bytes] = footprint_of(kernel);
  return {static_cast<unsigned>(blocks), static_cast<unsigned>(threads),
          static_cast<unsigned>(shared_bytes), waits, kernel.block_product};
}

class LoadedKernel final : public Launchable {
 public:
  LoadedKernel(ContextHandle context, const std::string& cubin, Grid grid)
      : grid_(std::move(grid)) {
    const CurrentContext current(context);
    ModuleHandle module = nullptr;
    check(driver().load_module(&module, cubin.data()), "load a kernel");
    module_ = {module, {context, driver().unload_module}};
    check(driver().module_function(&function_, module, kKernelName), "load a kernel");
    if (!grid_.product) return;
    check(driver().set_function_attribute(function_, kMostDynamicSharedBytes,
                                          static_cast<int>(grid_.shared_bytes)),
          "load a kernel");
  }

  std::string describe() const override {
    return fmt::format("{}, {} x {} threads", grid_.product ? "block product" : "kernel",
                       grid_.blocks, grid_.threads);
  }

  void launch(const Launch& launch) const override {
    if (!grid_.product) return start(launch, launch.arguments);
    std::array maps = {map_of(grid_.product->left, launch.buffers),
                       map_of(grid_.product->right, launch.buffers)};
    // Kept from run to run, so that a run allocates nothing.
    thread_local std::vector<void*> arguments;
    arguments.assign(launch.arguments, launch.arguments + launch.buffers.size());
    for (TensorMap& map : maps) arguments.push_back(&map);
    start(launch, arguments.data());
  }

 private:
  void start(const Launch& launch, void** arguments) const {
    const OverlapAttribute overlap;
    const LaunchConfiguration configuration{
        .grid = {grid_.blocks, 1, 1},
        .block = {grid_.threads, 1, 1},
        .shared_bytes = grid_.shared_bytes,
        .stream = launch.stream,
        .attributes = &overlap,
        .attribute_count = grid_.waits && launch.follows_step ? 1U : 0U};
    check(driver().launch(&configuration, function_, arguments, nullptr), "launch a kernel");
  }

  Grid grid_;
  Owned<ModuleHandle> module_;
  FunctionHandle function_ = nullptr;
};

class Backend final : public compiler::Backend {
 public:
  explicit Backend(int index)
      : runtime_(Runtime::open(index)),
        target_(target_of(runtime_->properties())),
        compiler_(runtime_->properties().architecture, driver().major_version,
                  DiskCache::from_environment()) {}

  std::shared_ptr<exec::Runtime> runtime() const override { return runtime_; }

  bool claims(const ir::Call& call) const override {
    return gpu::claims(call, target_) ||
           (&call.op == &ops::kDot &&
            is_library_product(call.operands[0].type(), call.operands[1].type()));
  }

  Graph lay_out(const Graph& graph) const override {
    return gpu::lay_out(transpose_after_joining(graph), target_);
  }

  bool reads_in_place(const ir::OpDef& anchor, std::size_t /*operand*/,
                      const compiler::StridedView& view) const override {
    return &anchor != &ops::kDot || is_half(view.type.dtype) || is_library_operand(view);
  }

  bool fuses_epilogue(const ir::OpDef& /*anchor*/) const override { return true; }

  compiler::ReductionLimits reduction_limits() const override { return gpu::reduction_limits(); }

  void merge_steps(compiler::StepList& list,
                   std::span<const exec::Donation> donations) const override {
    gpu::merge_steps(list, donations, target_);
  }

  std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const compiler::Fusion* const> fusions) override {
    std::vector<std::string> sources;
    std::vector<Grid> grids;
    std::vector<bool> has_kernel;
    for (const compiler::Fusion* fusion : fusions) {
      const std::optional<compiler::Fusion> generated =
          prefers_library(*fusion, target_) ? separate_epilogue(*fusion) : *fusion;
      has_kernel.push_back(generated.has_value());
      if (!generated) continue;
      const kernel::Kernel kernel = gpu::schedule(*generated, target_);
      const std::optional<EarlyWork> early =
          target_.overlaps_kernels ? early_work(kernel, fusion->settled) : std::nullopt;
      grids.push_back(grid_of(kernel, early.has_value()));
      sources.push_back(print(kernel, early));
    }
    const std::vector<std::string> cubins = compiler_.compile(sources);

    std::vector<std::shared_ptr<const exec::Executable>> executables;
    std::size_t next = 0;
    for (const compiler::Fusion* fusion : fusions) {
      std::shared_ptr<const Launchable> step;
      if (has_kernel[executables.size()]) {
        step = std::make_shared<LoadedKernel>(runtime_->context(), cubins[next], grids[next]);
        ++next;
      }
      if (prefers_library(*fusion, target_)) step = prepare_product(*runtime_, *fusion, step);
      executables.push_back(step);
    }
    return executables;
  }

 private:
  std::shared_ptr<Runtime> runtime_;
  gpu::Target target_;
  SourceCompiler compiler_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  try {
    std::vector<DeviceInfo> found;
    for (int index = 0; index < device_count(); ++index) {
      const Properties gpu = properties_of(index);
      found.push_back({Device::cuda(index), gpu.name,
                       fmt::format("compute capability {}.{}, {} multiprocessors",
                                   gpu.architecture / 10, gpu.architecture % 10, gpu.processors),
                       gpu.memory_bytes});
    }
    return found;
  } catch (const DeviceError&) {
    return {};
  }
}

std::shared_ptr<exec::Runtime> open_runtime(int index) { return Runtime::open(index); }

std::shared_ptr<compiler::Backend> open_backend(int index) {
  return std::make_shared<Backend>(index);
}

}  // namespace adjoin::cuda
