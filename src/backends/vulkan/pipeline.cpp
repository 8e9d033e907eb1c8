#include "backends/vulkan/pipeline.hpp"

#include "backends/gpu/shader_backend.hpp"
#include "backends/vulkan/printer.hpp"

namespace adjoin::vulkan {
namespace {

/// Empty if the driver will not say.
std::string contents_of(VkDevice device, VkPipelineCache cache) {
  std::size_t size = 0;
  if (api().GetPipelineCacheData(device, cache, &size, nullptr) != VK_SUCCESS) return {};
  std::string bytes(size, '\0');
  if (api().GetPipelineCacheData(device, cache, &size, bytes.data()) != VK_SUCCESS) return {};
  bytes.resize(size);
  return bytes;
}

Owned<VkPipeline> compile(const Runtime& runtime, const Shader& shader, VkPipelineCache cache) {
  VkDevice device = runtime.handle();
  const Abilities& abilities = runtime.abilities();
  const Owned<VkShaderModule> module =
      create(device, api().CreateShaderModule, api().DestroyShaderModule,
             {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
              .codeSize = std::span(shader.words).size_bytes(),
              .pCode = shader.words.data()},
             "load a kernel");
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<std::uint32_t>(abilities.target.subgroup_threads)};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = runtime.layout()};
  if (shader.needs_subgroups) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (abilities.sets_subgroup_size) info.stage.pNext = &subgroup;
  }
  VkPipeline handle = nullptr;
  const VkResult result = api().CreateComputePipelines(device, cache, 1, &info, nullptr, &handle);
  Owned<VkPipeline> pipeline(handle, {device, api().DestroyPipeline});
  check(result, "compile a kernel");
  return pipeline;
}

}  // namespace

std::string Pipeline::describe() const {
  return fmt::format("kernel, {} x {} threads{}", tasks, threads,
                     uses_tiles ? ", cooperative matrices" : "");
}

std::shared_ptr<const Pipeline> build_pipeline(const Runtime& runtime, const kernel::Kernel& kernel,
                                               const DiskCache& cache) {
  const Shader shader = print(kernel, runtime.abilities());
  const std::string_view code(reinterpret_cast<const char*>(shader.words.data()),
                              std::span(shader.words).size_bytes());
  gpu::dump(kernel, code, "spv");

  // A cache of the driver's for each kernel, so that entries come and go one by one.
  const std::string key = fmt::format("vulkan {}\n{}", runtime.abilities().driver, code);
  const std::string kept = cache.load(key).value_or("");
  const Owned<VkPipelineCache> own =
      create(runtime.handle(), api().CreatePipelineCache, api().DestroyPipelineCache,
             {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
              .initialDataSize = kept.size(),
              .pInitialData = kept.data()},
             "compile a kernel");
  const auto pipeline = std::make_shared<Pipeline>();
  pipeline->handle = compile(runtime, shader, own.get());
  if (kept.empty()) cache.store(key, contents_of(runtime.handle(), own.get()));

  for (const kernel::Buffer& buffer : kernel.buffers) {
    if (!buffer.is_argument()) continue;
    pipeline->arguments.push_back({buffer.elements * size_bytes(buffer.dtype),
                                   buffer.space == kernel::Buffer::Space::Output});
  }
  pipeline->grid = shader.grid;
  pipeline->tasks = kernel.tasks;
  pipeline->threads = kernel.threads;
  pipeline->uses_tiles = shader.uses_tiles;
  return pipeline;
}

void run_alone(Runtime& runtime, const kernel::Kernel& kernel, std::span<const Array> arrays) {
  gpu::run_alone(runtime, build_pipeline(runtime, kernel, DiskCache::from_environment()), arrays);
}

}  // namespace adjoin::vulkan
