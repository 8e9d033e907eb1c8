// The Vulkan loader, opened at run time, and the one instance that the process has.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/gpu/fork.hpp"
#include "backends/vulkan/newer_names.hpp"

namespace adjoin::vulkan {

// clang-format off
#define ADJOIN_VULKAN_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdPushConstants) \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDevice) X(CreateFence) X(CreatePipelineCache) \
  X(CreatePipelineLayout) X(CreateQueryPool) X(CreateShaderModule) X(DestroyBuffer) \
  X(DestroyCommandPool) X(DestroyFence) X(DestroyPipeline) X(DestroyPipelineCache) \
  X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroyShaderModule) X(EndCommandBuffer) \
  X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(FreeMemory) \
  X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetFenceStatus) \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
  X(GetPhysicalDeviceQueueFamilyProperties) X(GetPipelineCacheData) X(GetQueryPoolResults) \
  X(MapMemory) X(QueueSubmit) X(ResetFences) X(WaitForFences)
// clang-format on

/// Vulkan's functions, without their prefix.
// NOLINTBEGIN(readability-identifier-naming)
struct Api {
  VkInstance instance = nullptr;
#define ADJOIN_DECLARE(name) PFN_vk##name name = nullptr;
  ADJOIN_VULKAN_FUNCTIONS(ADJOIN_DECLARE)
#undef ADJOIN_DECLARE
  /// Null if no device has the extension.
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR GetCooperativeMatrixProperties = nullptr;
};
// NOLINTEND(readability-identifier-naming)

/// Throws DeviceError if there is no loader or no driver. With `ADJOIN_VULKAN_VALIDATE=1` in the
/// environment, the instance has the Khronos validation layer.
Api& api();

/// Throws MemoryError or DeviceError, saying what could not be done, unless `result` is a success.
/// Throws InternalError for whatever the validation layer has said since the last check.
void check(VkResult result, std::string_view action);

inline bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
         result == VK_ERROR_TOO_MANY_OBJECTS;
}

/// What one of Vulkan's enumerating functions lists. `list` takes its last two arguments.
template <class Item, class List>
std::vector<Item> enumerate(const List& list, const Item& blank = {}) {
  std::uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count, blank);
  list(&count, items.data());
  items.resize(count);
  return items;
}

template <class Handle>
struct Release {
  VkDevice device = nullptr;
  void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;

  void operator()(Handle handle) const {
    if (!gpu::is_forked()) destroy(device, handle, nullptr);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle>>;

/// Makes an object with one of Vulkan's creating functions.
template <class Handle, class Info>
Owned<Handle> create(VkDevice device,
                     VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                     decltype(Release<Handle>::destroy) destroy,
                     const std::type_identity_t<Info>& info, std::string_view action) {
  Handle handle = nullptr;
  const VkResult result = make(device, &info, nullptr, &handle);
  Owned<Handle> owned(result == VK_SUCCESS ? handle : nullptr, {device, destroy});
  check(result, action);
  return owned;
}

}  // namespace adjoin::vulkan
