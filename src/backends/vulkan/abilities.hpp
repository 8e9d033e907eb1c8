// What each Vulkan device can do.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/grid.hpp"
#include "backends/gpu/target.hpp"
#include "backends/vulkan/api.hpp"

namespace adjoin::vulkan {

/// What a shader may ask of the floats of one width.
struct FloatControls {
  bool special_values = false;
  bool subnormals = false;
  bool nearest_even = false;
};

struct Abilities {
  VkPhysicalDevice device = nullptr;
  std::string name;
  /// Tells drivers apart whose compiled pipelines differ.
  std::string driver;
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_OTHER;
  bool is_software = false;
  std::uint32_t queue_family = 0;

  gpu::Target target;
  gpu::Grid workgroups = {};
  /// Whether a pipeline can name the size of its subgroups.
  bool sets_subgroup_size = false;

  bool f64 = false;
  bool i64 = false;
  bool i16 = false;
  /// Whether buffers can be read and written in pieces of less than 32 bits.
  bool storage8 = false;
  bool storage16 = false;
  /// For 16, 32 and 64 bits.
  std::array<FloatControls, 3> float_controls = {};
  /// Whether the device's own fma, division, roots and conversions may be used if they are exact.
  bool own_rounding = true;
  /// False gives the start-up check of the tiles a kernel with a fault, for tests.
  bool sound_tiles = true;

  /// Whether the host can read and write arrays in place, as quickly as its own memory.
  bool unified_memory = false;
  std::uint32_t device_memory_type = 0;
  std::uint32_t host_memory_type = 0;
  int64_t memory_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t allocations = 0;

  /// Both are 0 if the device has no clock.
  double seconds_per_tick = 0;
  std::uint32_t clock_bits = 0;

  bool has_tiles() const { return target.f16_tile.exists() || target.bf16_tile.exists(); }
};

/// The devices that can run our kernels, the most powerful kind first, each within the limits of
/// `$ADJOIN_VULKAN_LIMIT`. `refusals` gets what each of the others lacks.
std::vector<Abilities> find_devices(std::string* refusals = nullptr);

/// Lowers abilities as `limits` says: "f64=0,workgroups=16", and then those that need one that
/// is missing. Throws ArgumentError for other text.
void apply_limits(Abilities& abilities, std::string_view limits);

/// In words, for DeviceInfo.
std::string describe(const Abilities& abilities);

/// The structures that hold a device's features, linked for Vulkan to read or fill.
struct Features {
  Features(bool has_tiles_extension, bool has_bf16_extension);
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR tiles{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
};

}  // namespace adjoin::vulkan
