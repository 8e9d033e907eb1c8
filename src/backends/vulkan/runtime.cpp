#include "backends/vulkan/runtime.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "backends/gpu/registry.hpp"
#include "backends/vulkan/context.hpp"
#include "backends/vulkan/pipeline.hpp"
#include "backends/vulkan/tile_check.hpp"

namespace adjoin::vulkan {
namespace {

constexpr int64_t kBlockBytes = 64 << 20;
/// The most that a copy to or from the device moves at once.
constexpr int64_t kStagingBytes = 8 << 20;
/// The share of the device's memory that may sit idle in the heap.
constexpr int kIdleShare = 8;
/// Waking a sleeping thread takes longer than many runs do.
constexpr std::chrono::microseconds kLongestSpin{2000};
/// After that, a wait sleeps for this share of its time so far between two looks.
constexpr int kNapShare = 64;

constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

gpu::Registry<Runtime>& registry() { return gpu::Registry<Runtime>::of("vulkan"); }

/// With only the features that `abilities` has, so that validation notices the use of another.
VkDevice create_device(const Abilities& abilities) {
  const bool has_bf16 = abilities.target.bf16_tile.exists();
  Features features(abilities.has_tiles(), has_bf16);
  const auto flag = [](bool is_on) { return is_on ? VK_TRUE : VK_FALSE; };
  features.core.features.shaderFloat64 = flag(abilities.f64);
  features.core.features.shaderInt64 = flag(abilities.i64);
  features.core.features.shaderInt16 = flag(abilities.i16);
  features.v11.storageBuffer16BitAccess = flag(abilities.storage16);
  features.v12.storageBuffer8BitAccess = flag(abilities.storage8);
  features.v12.shaderFloat16 = flag(abilities.target.f16_tile.exists());
  features.v12.bufferDeviceAddress = features.v12.vulkanMemoryModel = VK_TRUE;
  features.v13.subgroupSizeControl = features.v13.computeFullSubgroups = VK_TRUE;
  features.tiles.cooperativeMatrix = VK_TRUE;
  features.bf16.shaderBFloat16Type = features.bf16.shaderBFloat16CooperativeMatrix = VK_TRUE;
  std::vector<const char*> extensions;
  if (abilities.has_tiles()) extensions.push_back(kTilesExtension);
  if (has_bf16) extensions.push_back(kBFloat16Extension);

  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = abilities.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.core,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  check(api().CreateDevice(abilities.device, &info, nullptr, &device), "open the device");
  return device;
}

void record_barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkAccessFlags written,
                    VkPipelineStageFlags after, VkAccessFlags accessed) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, accessed};
  api().CmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

Place advanced(Place place, int64_t bytes) {
  place.offset += bytes;
  return place;
}

}  // namespace

Stream::Stream(Runtime& runtime)
    : runtime_(runtime),
      pool_(create(runtime.handle(), api().CreateCommandPool, api().DestroyCommandPool,
                   {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                    .queueFamilyIndex = runtime.abilities().queue_family},
                   "make a command pool")),
      fence_(create(runtime.handle(), api().CreateFence, api().DestroyFence,
                    {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "make a fence")) {}

VkCommandBuffer Stream::make_commands() {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                         .commandBufferCount = 1};
  VkCommandBuffer commands = nullptr;
  check(api().AllocateCommandBuffers(runtime_.handle(), &info, &commands), "record commands");
  return commands;
}

void Stream::begin(VkCommandBuffer commands) {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(api().BeginCommandBuffer(commands, &info), "record commands");
  record_barrier(commands, kWorkStages, kWrites, kWorkStages,
                 kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT);
}

void Stream::end(VkCommandBuffer commands) {
  record_barrier(commands, kWorkStages, kWrites, VK_PIPELINE_STAGE_HOST_BIT,
                 VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  check(api().EndCommandBuffer(commands), "record commands");
}

void Stream::barrier(VkCommandBuffer commands) {
  record_barrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                 VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                 VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

void Stream::run(std::span<const VkCommandBuffer> commands) {
  using Clock = std::chrono::steady_clock;
  runtime_.check_not_lost("run a program");
  VkDevice device = runtime_.handle();
  VkFence fence = fence_.get();
  check(api().ResetFences(device, 1, &fence), "run a program");
  runtime_.submit(commands, fence);
  VkResult result = VK_TIMEOUT;
  // A software device needs the processor that polling would take.
  while (runtime_.abilities().type == VK_PHYSICAL_DEVICE_TYPE_CPU && result == VK_TIMEOUT) {
    result = api().WaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX);
  }
  // A driver's own wait may wake milliseconds late.
  const Clock::time_point start = Clock::now();
  while (result == VK_TIMEOUT || result == VK_NOT_READY) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kLongestSpin) std::this_thread::sleep_for(waited / kNapShare);
    result = api().GetFenceStatus(device, fence);
  }
  // Whatever failed, the work may still be running, in memory that is about to be given back.
  if (result != VK_SUCCESS) runtime_.lose();
  check(result, "run a program");
}

/// Counts itself among the runtime's allocations for as long as it lives.
struct Runtime::Buffer : gpu::Heap::Block {
  Buffer(Runtime& runtime, int64_t device_bytes) : runtime(runtime), device_bytes(device_bytes) {
    ++runtime.allocations_;
    runtime.device_bytes_ += device_bytes;
  }

  ~Buffer() override {
    --runtime.allocations_;
    runtime.device_bytes_ -= device_bytes;
  }

  static Place place_of(const gpu::Heap::Location& location) {
    const auto& own = static_cast<const Buffer&>(*location.block);
    return {
        own.buffer.get(), static_cast<VkDeviceSize>(location.offset),
        own.mapped != nullptr ? static_cast<std::byte*>(own.mapped) + location.offset : nullptr};
  }

  Runtime& runtime;
  int64_t device_bytes;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  void* mapped = nullptr;
};

struct Runtime::Copier {
  explicit Copier(Runtime& runtime) : stream(runtime), commands(stream.make_commands()) {}

  /// Room for a piece of a copy of `bytes` bytes.
  Place staging_for(Runtime& runtime, int64_t bytes) {
    bytes = std::min(bytes, kStagingBytes);
    if (bytes > staging_bytes) {
      staging = runtime.allocate_on_host(bytes);
      staging_bytes = bytes;
    }
    return staging.place;
  }

  void copy(const Place& target, const Place& source, int64_t bytes) {
    Stream::begin(commands);
    record_copy(commands, target, source, bytes);
    Stream::end(commands);
    stream.run({&commands, 1});
  }

  Stream stream;
  VkCommandBuffer commands;
  HostMemory staging;
  int64_t staging_bytes = 0;
};

std::shared_ptr<Runtime> Runtime::open(int index) {
  return registry().open(Device::vulkan(index), "Vulkan device", find_devices);
}

void Runtime::install(const std::shared_ptr<Runtime>& runtime) { registry().install(runtime); }

Runtime::Runtime(int index, Abilities abilities)
    : index_(index),
      abilities_(std::move(abilities)),
      handle_(create_device(abilities_)),
      device_heap_([this](int64_t bytes) { return make_buffer(bytes, false); }, kBlockBytes,
                   abilities_.is_software ? 4 * kBlockBytes : abilities_.memory_bytes / kIdleShare),
      host_heap_([this](int64_t bytes) { return make_buffer(bytes, true); }, 2 * kStagingBytes,
                 8 * kStagingBytes) {
  api().GetDeviceQueue(handle_, abilities_.queue_family, 0, &queue_);
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(VkDeviceAddress)};
  layout_ = create(handle_, api().CreatePipelineLayout, api().DestroyPipelineLayout,
                   {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                    .pushConstantRangeCount = 1,
                    .pPushConstantRanges = &constants},
                   "open the device");
}

Runtime::~Runtime() = default;

gpu::Exactness Runtime::exactness() {
  if (!abilities_.own_rounding) return {};
  const std::scoped_lock lock(exactness_mutex_);
  if (!exactness_) {
    exactness_ =
        gpu::measure_exactness(abilities_.f64, std::bind_front(run_alone, std::ref(*this)));
  }
  return *exactness_;
}

compiler::MatrixUnit Runtime::matrix_unit(DType half) {
  if (!abilities_.target.tile(half).exists()) return compiler::MatrixUnit::Missing;
  const std::scoped_lock lock(tiles_mutex_);
  std::optional<bool>& is_sound = half == DType::F16 ? are_f16_tiles_sound_ : are_bf16_tiles_sound_;
  if (!is_sound) is_sound = passes_tile_check(*this, half);
  return *is_sound ? compiler::MatrixUnit::Sound : compiler::MatrixUnit::Faulty;
}

std::unique_ptr<Runtime::Buffer> Runtime::make_buffer(int64_t bytes, bool is_for_host) {
  auto block = std::make_unique<Buffer>(*this, is_for_host ? 0 : bytes);
  const bool is_too_much =
      bytes > abilities_.buffer_bytes || device_bytes_ > abilities_.memory_bytes;
  if (allocations_ > abilities_.allocations || (!is_for_host && is_too_much)) return nullptr;
  block->buffer = create(
      handle_, api().CreateBuffer, api().DestroyBuffer,
      {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
       .size = static_cast<VkDeviceSize>(bytes),
       .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT},
      "make a buffer");
  VkMemoryRequirements needs{};
  api().GetBufferMemoryRequirements(handle_, block->buffer.get(), &needs);
  const std::uint32_t type =
      is_for_host ? abilities_.host_memory_type : abilities_.device_memory_type;
  if (((needs.memoryTypeBits >> type) & 1U) == 0) {
    fail<DeviceError>("vulkan: {} keeps no buffers in memory of type {}", abilities_.name, type);
  }

  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type};
  VkDeviceMemory memory = nullptr;
  const VkResult result = api().AllocateMemory(handle_, &info, nullptr, &memory);
  if (is_out_of_memory(result)) return nullptr;
  check(result, "allocate an array");
  block->memory = {memory, {handle_, api().FreeMemory}};
  check(api().BindBufferMemory(handle_, block->buffer.get(), memory, 0), "allocate an array");
  if (is_for_host || abilities_.unified_memory) {
    check(api().MapMemory(handle_, memory, 0, VK_WHOLE_SIZE, 0, &block->mapped), "map an array");
  }
  const VkBufferDeviceAddressInfo query{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                        block->buffer.get()};
  block->address = api().GetBufferDeviceAddress(handle_, &query);
  block->bytes = bytes;
  return block;
}

int64_t Runtime::largest_allocation() const {
  return round_down(abilities_.buffer_bytes, gpu::Heap::kAlignment);
}

void Runtime::check_size(int64_t bytes) const {
  if (bytes > largest_allocation()) {
    fail<MemoryError>("vulkan: cannot allocate {} bytes, since a buffer on {} holds at most {}",
                      bytes, abilities_.name, largest_allocation());
  }
}

std::shared_ptr<void> Runtime::allocate(int64_t bytes) {
  check_size(bytes);
  if (std::shared_ptr<void> memory = device_heap_.allocate(bytes)) return memory;
  fail<MemoryError>("vulkan: {} has no room for {} bytes", abilities_.name, bytes);
}

HostMemory Runtime::allocate_on_host(int64_t bytes) {
  std::shared_ptr<void> memory = host_heap_.allocate(bytes);
  if (!memory) fail<MemoryError>("vulkan: the host has no room for {} bytes", bytes);
  const Place place = Buffer::place_of(host_heap_.locate(memory.get(), bytes));
  return {std::move(memory), place};
}

Place Runtime::locate(const void* address, int64_t bytes) const {
  check_not_lost("use an array");
  return Buffer::place_of(device_heap_.locate(address, bytes));
}

void Runtime::upload(void* target, const void* host, int64_t bytes) {
  if (bytes == 0) return;
  const Place place = locate(target, bytes);
  if (place.mapped != nullptr) {
    std::memcpy(place.mapped, host, bytes);
    return;
  }
  const auto copier = borrow_copier();
  const Place staging = copier->staging_for(*this, bytes);
  for (int64_t done = 0; done < bytes; done += kStagingBytes) {
    const int64_t piece = std::min(kStagingBytes, bytes - done);
    std::memcpy(staging.mapped, static_cast<const std::byte*>(host) + done, piece);
    copier->copy(advanced(place, done), staging, piece);
  }
}

void Runtime::download(void* host, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const Place place = locate(source, bytes);
  if (place.mapped != nullptr) {
    std::memcpy(host, place.mapped, bytes);
    return;
  }
  const auto copier = borrow_copier();
  const Place staging = copier->staging_for(*this, bytes);
  for (int64_t done = 0; done < bytes; done += kStagingBytes) {
    const int64_t piece = std::min(kStagingBytes, bytes - done);
    copier->copy(staging, advanced(place, done), piece);
    std::memcpy(static_cast<std::byte*>(host) + done, staging.mapped, piece);
  }
}

void Runtime::copy(void* target, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const Place to = locate(target, bytes);
  const Place from = locate(source, bytes);
  if (to.mapped != nullptr) {
    std::memcpy(to.mapped, from.mapped, bytes);
  } else {
    borrow_copier()->copy(to, from, bytes);
  }
}

exec::LendingPool<Runtime::Copier>::Loan Runtime::borrow_copier() {
  return copiers_.borrow([&] { return std::make_unique<Copier>(*this); });
}

void Runtime::submit(std::span<const VkCommandBuffer> commands, VkFence fence) {
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = static_cast<std::uint32_t>(commands.size()),
                          .pCommandBuffers = commands.data()};
  const std::scoped_lock lock(queue_mutex_);
  // Only a failure throws here: work that was queued must be waited for.
  const VkResult result = api().QueueSubmit(queue_, 1, &info, fence);
  if (result == VK_ERROR_DEVICE_LOST) lose();
  if (result != VK_SUCCESS) check(result, "run a program");
}

void Runtime::check_not_lost(std::string_view action) const {
  if (is_lost_) check(VK_ERROR_DEVICE_LOST, action);
}

std::unique_ptr<exec::Context> Runtime::make_context(const exec::Plan& plan) {
  return vulkan::make_context(*this, plan);
}

void record_copy(VkCommandBuffer commands, const Place& target, const Place& source,
                 int64_t bytes) {
  const VkBufferCopy region{source.offset, target.offset, static_cast<VkDeviceSize>(bytes)};
  api().CmdCopyBuffer(commands, source.buffer, target.buffer, 1, &region);
}

}  // namespace adjoin::vulkan
