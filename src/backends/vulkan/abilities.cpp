#include "backends/vulkan/abilities.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "backends/gpu/lavapipe.hpp"
#include "backends/gpu/limits.hpp"

namespace adjoin::vulkan {
namespace {

/// Puts `added` into the chain of structures that starts at `head`.
template <class Head, class Added>
void link(Head& head, Added& added) {
  added.pNext = head.pNext;
  head.pNext = &added;
}

/// All that the driver says of a device of Vulkan 1.3.
struct Report {
  explicit Report(VkPhysicalDevice device)
      : extensions(enumerate<VkExtensionProperties>([&](auto... list) {
          api().EnumerateDeviceExtensionProperties(device, nullptr, list...);
        })),
        features(has(kTilesExtension), has(kBFloat16Extension)) {
    link(core, v11);
    link(core, v12);
    link(core, v13);
    if (has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) link(core, nvidia);
    if (has(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) link(core, amd);
    api().GetPhysicalDeviceProperties2(device, &core);
    api().GetPhysicalDeviceFeatures2(device, &features.core);
    api().GetPhysicalDeviceMemoryProperties(device, &memory);
  }

  bool has(std::string_view extension) const {
    return std::ranges::any_of(extensions,
                               [&](const auto& each) { return extension == each.extensionName; });
  }

  std::vector<VkExtensionProperties> extensions;
  Features features;
  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  VkPhysicalDeviceMemoryProperties memory{};
};

void require(bool holds, std::string_view ability) {
  if (!holds) fail<DeviceError>("lacks {}", ability);
}

void read_queue(Abilities& abilities, const Report& report) {
  const auto families = enumerate<VkQueueFamilyProperties>([&](auto... list) {
    api().GetPhysicalDeviceQueueFamilyProperties(abilities.device, list...);
  });
  const auto family = std::ranges::find_if(
      families, [](const auto& each) { return (each.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  require(family != families.end(), "a compute queue");
  abilities.queue_family = static_cast<std::uint32_t>(family - families.begin());
  abilities.clock_bits = family->timestampValidBits;
  if (abilities.clock_bits > 0) {
    abilities.seconds_per_tick = report.core.properties.limits.timestampPeriod * 1e-9;
  }
}

void read_memory(Abilities& abilities, const Report& report) {
  // Drivers list the types with the fewest properties first, and the faster of two equals.
  const auto first_with = [&](VkMemoryPropertyFlags wanted) -> std::optional<std::uint32_t> {
    for (std::uint32_t type = 0; type < report.memory.memoryTypeCount; ++type) {
      if ((report.memory.memoryTypes[type].propertyFlags & wanted) == wanted) return type;
    }
    return std::nullopt;
  };
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  constexpr VkMemoryPropertyFlags kCached = kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  const std::optional<std::uint32_t> unified = first_with(kLocal | kCached);
  abilities.unified_memory = unified && abilities.type != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  // Every device has a local type and a mapped one.
  abilities.device_memory_type =
      (abilities.unified_memory ? unified : first_with(kLocal)).value_or(0);
  abilities.host_memory_type = first_with(kCached).value_or(first_with(kMapped).value_or(0));

  const std::uint32_t heap = report.memory.memoryTypes[abilities.device_memory_type].heapIndex;
  const VkDeviceSize bytes = report.memory.memoryHeaps[heap].size;
  abilities.memory_bytes = static_cast<int64_t>(bytes);
  abilities.buffer_bytes = static_cast<int64_t>(
      std::min({bytes, report.v11.maxMemoryAllocationSize, report.v13.maxBufferSize}));
  abilities.allocations = report.core.properties.limits.maxMemoryAllocationCount;
}

void read_threads(Abilities& abilities, const Report& report) {
  const VkPhysicalDeviceLimits& limits = report.core.properties.limits;
  constexpr std::uint32_t kUsualSubgroup = 32;
  constexpr std::uint32_t kLargestWorkgroup = 256;
  std::uint32_t subgroup = report.v11.subgroupSize;
  std::uint32_t workgroup = std::min({limits.maxComputeWorkGroupInvocations,
                                      limits.maxComputeWorkGroupSize[0], kLargestWorkgroup});
  abilities.sets_subgroup_size =
      (report.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  if (abilities.sets_subgroup_size) {
    subgroup = std::max(std::min(subgroup, kUsualSubgroup), report.v13.minSubgroupSize);
    workgroup = std::min<std::uint64_t>(
        workgroup, std::uint64_t{subgroup} * report.v13.maxComputeWorkgroupSubgroups);
  }
  require((report.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0,
          "subgroup shuffles");
  require(subgroup >= 8, "subgroups of 8 threads");
  require(workgroup >= 128, "workgroups of 128 threads");

  gpu::Target& target = abilities.target;
  target.subgroup_threads = static_cast<int>(subgroup);
  target.workgroup_threads = static_cast<int>(std::bit_floor(workgroup));
  target.shared_bytes = std::min<int64_t>(limits.maxComputeSharedMemorySize, 48 << 10);
  // Only two makers tell. Schedules need no more than the order of magnitude.
  const std::uint32_t told =
      std::max(report.nvidia.shaderSMCount, report.amd.activeComputeUnitCount);
  const int guess = abilities.is_software ? 4 : 32;
  target.processors = told > 0 ? static_cast<int>(told) : guess;
  target.compiles_slowly = abilities.is_software;
  std::ranges::copy(limits.maxComputeWorkGroupCount, abilities.workgroups.begin());
}

void read_floats(Abilities& abilities, const Report& report) {
  const VkPhysicalDeviceVulkan12Properties& told = report.v12;
  const auto set = [&](bool FloatControls::* control, VkShaderFloatControlsIndependence freedom,
                       std::array<VkBool32, 3> supported) {
    // Widths that the device cannot set apart are asked for together or not at all.
    if (freedom == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) {
      supported.fill(supported[0] & supported[1] & supported[2]);
    } else if (freedom == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY) {
      supported[0] = supported[2] = supported[0] & supported[2];
    }
    for (std::size_t i = 0; i < supported.size(); ++i) {
      abilities.float_controls.at(i).*control = supported.at(i) != 0;
    }
  };
  set(&FloatControls::special_values, VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL,
      {told.shaderSignedZeroInfNanPreserveFloat16, told.shaderSignedZeroInfNanPreserveFloat32,
       told.shaderSignedZeroInfNanPreserveFloat64});
  set(&FloatControls::subnormals, told.denormBehaviorIndependence,
      {told.shaderDenormPreserveFloat16, told.shaderDenormPreserveFloat32,
       told.shaderDenormPreserveFloat64});
  set(&FloatControls::nearest_even, told.roundingModeIndependence,
      {told.shaderRoundingModeRTEFloat16, told.shaderRoundingModeRTEFloat32,
       told.shaderRoundingModeRTEFloat64});
  require(abilities.float_controls[1].special_values, "NaN, infinity and signed zeros in f32");
}

/// The largest tile that multiplies `factors` into f32 sums.
gpu::TileShape find_tile(VkPhysicalDevice device, VkComponentTypeKHR factors) {
  const auto offers = enumerate<VkCooperativeMatrixPropertiesKHR>(
      [&](auto... list) { api().GetCooperativeMatrixProperties(device, list...); },
      {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  const auto suits = [](std::uint32_t side) {
    return std::has_single_bit(side) && side >= 8 && side <= 32;
  };
  const auto volume = [](gpu::TileShape tile) { return tile.rows * tile.columns * tile.depth; };
  gpu::TileShape best;
  for (const VkCooperativeMatrixPropertiesKHR& offer : offers) {
    if (offer.AType != factors || offer.BType != factors || offer.scope != VK_SCOPE_SUBGROUP_KHR ||
        offer.CType != VK_COMPONENT_TYPE_FLOAT32_KHR || offer.ResultType != offer.CType ||
        !suits(offer.MSize) || !suits(offer.NSize) || !suits(offer.KSize)) {
      continue;
    }
    const gpu::TileShape tile{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                              static_cast<int>(offer.KSize)};
    if (volume(tile) > volume(best)) best = tile;
  }
  return best;
}

void read_types(Abilities& abilities, const Features& features) {
  abilities.i64 = features.core.features.shaderInt64 != 0;
  abilities.i16 = features.core.features.shaderInt16 != 0;
  abilities.f64 =
      features.core.features.shaderFloat64 != 0 && abilities.float_controls[2].special_values;
  abilities.storage8 = features.v12.storageBuffer8BitAccess != 0;
  abilities.storage16 = features.v11.storageBuffer16BitAccess != 0;
  if (features.tiles.cooperativeMatrix == 0) return;
  if (features.v12.shaderFloat16 != 0) {
    abilities.target.f16_tile = find_tile(abilities.device, VK_COMPONENT_TYPE_FLOAT16_KHR);
  }
  if (features.bf16.shaderBFloat16CooperativeMatrix != 0) {
    abilities.target.bf16_tile = find_tile(abilities.device, VK_COMPONENT_TYPE_BFLOAT16_KHR);
  }
}

/// Throws DeviceError, saying what the device lacks.
Abilities read_abilities(VkPhysicalDevice device, const VkPhysicalDeviceProperties& properties) {
  require(properties.apiVersion >= VK_API_VERSION_1_3, "Vulkan 1.3");
  const Report report(device);
  require(report.v12.driverID != VK_DRIVER_ID_MESA_LLVMPIPE ||
              gpu::is_sound_lavapipe(VK_API_VERSION_MAJOR(properties.driverVersion),
                                     VK_API_VERSION_MINOR(properties.driverVersion)),
          gpu::kSoundLavapipe);
  require(report.features.v12.bufferDeviceAddress != 0, "buffer device addresses");
  require(report.features.v12.vulkanMemoryModel != 0, "the Vulkan memory model");
  Abilities abilities{.device = device,
                      .name = properties.deviceName,
                      .driver = fmt::format("{:x} {:x} {:x} ", properties.vendorID,
                                            properties.deviceID, properties.driverVersion),
                      .type = properties.deviceType,
                      .is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU};
  for (const unsigned byte : properties.pipelineCacheUUID) {
    abilities.driver += fmt::format("{:02x}", byte);
  }
  read_queue(abilities, report);
  read_memory(abilities, report);
  read_threads(abilities, report);
  read_floats(abilities, report);
  read_types(abilities, report.features);
  return abilities;
}

int rank_of(const Abilities& abilities) {
  if (abilities.type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return 0;
  return abilities.type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
}

/// Returns whether `name` is that of an ability.
bool lower(Abilities& abilities, std::string_view name, int64_t limit) {
  const auto flag = [&](std::string_view own, bool& value) {
    if (name == own && limit == 0) value = false;
    return name == own;
  };
  const auto number = [&](std::string_view own, int64_t& value) {
    if (name == own) value = std::min(value, std::max<int64_t>(limit, 1));
    return name == own;
  };
  bool tiles = true;
  const bool is_known =
      flag("f64", abilities.f64) || flag("i64", abilities.i64) || flag("i16", abilities.i16) ||
      flag("storage8", abilities.storage8) || flag("storage16", abilities.storage16) ||
      flag("tiles", tiles) || flag("sound_tiles", abilities.sound_tiles) ||
      flag("own_rounding", abilities.own_rounding) ||
      flag("unified_memory", abilities.unified_memory) || flag("software", abilities.is_software) ||
      number("memory_bytes", abilities.memory_bytes) ||
      number("buffer_bytes", abilities.buffer_bytes) ||
      number("allocations", abilities.allocations) ||
      number("shared_bytes", abilities.target.shared_bytes) ||
      (number("workgroups", abilities.workgroups[0]) &&
       number("workgroups", abilities.workgroups[1]) &&
       number("workgroups", abilities.workgroups[2]));
  if (!tiles) abilities.target.f16_tile = abilities.target.bf16_tile = {};
  return is_known;
}

}  // namespace

Features::Features(bool has_tiles_extension, bool has_bf16_extension) {
  link(core, v11);
  link(core, v12);
  link(core, v13);
  if (has_tiles_extension) link(core, tiles);
  if (has_bf16_extension) link(core, bf16);
}

std::vector<Abilities> find_devices(std::string* refusals) {
  const char* const limits = std::getenv("ADJOIN_VULKAN_LIMIT");
  std::vector<Abilities> found;
  for (VkPhysicalDevice device : enumerate<VkPhysicalDevice>(
           [](auto... list) { api().EnumeratePhysicalDevices(api().instance, list...); })) {
    VkPhysicalDeviceProperties properties{};
    api().GetPhysicalDeviceProperties(device, &properties);
    try {
      Abilities abilities = read_abilities(device, properties);
      apply_limits(abilities, limits != nullptr ? limits : "");
      const auto place = std::ranges::upper_bound(found, rank_of(abilities), {}, rank_of);
      found.insert(place, std::move(abilities));
    } catch (const DeviceError& error) {
      if (refusals != nullptr)
        *refusals += fmt::format("; {} {}", properties.deviceName, error.what());
    }
  }
  return found;
}

void apply_limits(Abilities& abilities, std::string_view limits) {
  gpu::read_limits("ADJOIN_VULKAN_LIMIT", limits, [&](std::string_view name, int64_t limit) {
    return lower(abilities, name, limit);
  });
  if (!abilities.i64) {
    // The functions of f64 work on its bits, and only a 64-bit integer may become the address of
    // a narrow element.
    abilities.f64 = abilities.storage8 = abilities.storage16 = false;
    abilities.buffer_bytes = std::min<int64_t>(abilities.buffer_bytes, int64_t{1} << 31);
  }
  // Tiles are loaded from shared memory that may be written one half at a time.
  if (!abilities.i16) abilities.target.f16_tile = abilities.target.bf16_tile = {};
}

std::string describe(const Abilities& abilities) {
  const gpu::Target& target = abilities.target;
  std::string text = abilities.is_software ? "software, " : "";
  text += fmt::format("{}f64, subgroups of {}, {} KiB of shared memory, arrays up to {} MiB",
                      abilities.f64 ? "" : "no ", target.subgroup_threads,
                      target.shared_bytes >> 10, abilities.buffer_bytes >> 20);
  if (!abilities.float_controls[1].subnormals) text += ", may flush subnormals";
  for (const DType factors : {DType::F16, DType::BF16}) {
    if (const gpu::TileShape tile = target.tile(factors); tile.exists()) {
      text += fmt::format(", {} tiles of {}x{}x{}", to_string(factors), tile.rows, tile.columns,
                          tile.depth);
    }
  }
  return abilities.has_tiles() ? text : text + ", no matrix tiles";
}

}  // namespace adjoin::vulkan
