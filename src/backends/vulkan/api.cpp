#include "backends/vulkan/api.hpp"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "base/fail.hpp"
#include "base/library.hpp"

namespace adjoin::vulkan {
namespace {

/// What the validation layer has said, and nobody has been told.
class Complaints {
 public:
  /// Never destroyed: the layer may speak while the process exits.
  static Complaints& all() {
    static auto& complaints = *new Complaints();
    return complaints;
  }

  static VkBool32 hear(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                       VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                       const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*user*/) noexcept {
    const std::scoped_lock lock(all().mutex_);
    all().text_.append("\n").append(data->pMessage);
    all().has_any_ = true;
    return VK_FALSE;
  }

  void raise_any() {
    if (!has_any_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(mutex_);
    if (!has_any_.exchange(false)) return;
    fail<InternalError>("vulkan: the validation layer objects:{}", std::exchange(text_, {}));
  }

 private:
  std::mutex mutex_;
  std::string text_;
  std::atomic<bool> has_any_ = false;
};

class Loader {
 public:
  Loader() {
    std::string failure;
    const std::optional<Library> library = Library::open("libvulkan.so.1", &failure);
    if (!library) fail<DeviceError>("vulkan: cannot open the Vulkan loader: {}", failure);
    library->bind(find_, "vkGetInstanceProcAddr");
  }

  template <class Function>
  Function find(VkInstance instance, const char* name) const {
    return reinterpret_cast<Function>(find_(instance, name));
  }

  template <class Function>
  Function require(VkInstance instance, const char* name) const {
    if (const auto function = find<Function>(instance, name)) return function;
    fail<DeviceError>("vulkan: expected a loader of Vulkan 1.3, got one without {}", name);
  }

 private:
  PFN_vkGetInstanceProcAddr find_ = nullptr;
};

VkInstance create_instance(const Loader& loader, bool validates) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Adjoin",
                                      .apiVersion = VK_API_VERSION_1_3};
  const char* const layer = "VK_LAYER_KHRONOS_validation";
  const char* const extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application,
                                  .enabledLayerCount = validates ? 1U : 0U,
                                  .ppEnabledLayerNames = &layer,
                                  .enabledExtensionCount = validates ? 1U : 0U,
                                  .ppEnabledExtensionNames = &extension};
  VkInstance instance = nullptr;
  const VkResult result =
      loader.require<PFN_vkCreateInstance>(nullptr, "vkCreateInstance")(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail<DeviceError>("vulkan: no driver is installed");
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    fail<DeviceError>("vulkan: ADJOIN_VULKAN_VALIDATE is set, but {} cannot be loaded", layer);
  }
  check(result, "start");
  return instance;
}

void listen_to_validation(const Loader& loader, VkInstance instance) {
  const VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = Complaints::hear};
  VkDebugUtilsMessengerEXT messenger = nullptr;
  check(loader.require<PFN_vkCreateDebugUtilsMessengerEXT>(
            instance, "vkCreateDebugUtilsMessengerEXT")(instance, &info, nullptr, &messenger),
        "listen to the validation layer");
}

/// The instance is never destroyed, since arrays may live until the process ends.
Api open_api() {
  const Loader loader;
  const char* const setting = std::getenv("ADJOIN_VULKAN_VALIDATE");
  const bool validates = setting != nullptr && std::string_view(setting) == "1";
  Api api{create_instance(loader, validates)};
  gpu::watch_for_fork();
  if (validates) listen_to_validation(loader, api.instance);
#define ADJOIN_BIND(name) api.name = loader.require<PFN_vk##name>(api.instance, "vk" #name);
  ADJOIN_VULKAN_FUNCTIONS(ADJOIN_BIND)
#undef ADJOIN_BIND
  api.GetCooperativeMatrixProperties = loader.find<decltype(api.GetCooperativeMatrixProperties)>(
      api.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  return api;
}

}  // namespace

Api& api() {
  gpu::refuse_if_forked("vulkan");
  static Api opened = open_api();
  return opened;
}

void check(VkResult result, std::string_view action) {
  Complaints::all().raise_any();
  if (result >= VK_SUCCESS) return;
  if (is_out_of_memory(result)) fail<MemoryError>("vulkan: there is no memory left to {}", action);
  if (result == VK_ERROR_DEVICE_LOST) {
    fail<DeviceError>("vulkan: cannot {}: the device was lost, and its arrays with it", action);
  }
  fail<DeviceError>("vulkan: cannot {}: VkResult {}", action, static_cast<int>(result));
}

}  // namespace adjoin::vulkan
