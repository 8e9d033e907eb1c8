#include "backends/webgpu/abilities.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <map>

#include "backends/gpu/heap.hpp"
#include "backends/gpu/lavapipe.hpp"
#include "backends/gpu/limits.hpp"
#include "backends/webgpu/api.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"

namespace adjoin::webgpu {
namespace {

constexpr std::uint32_t kNvidia = 0x10de;
constexpr std::uint32_t kAmd = 0x1002;
constexpr std::uint32_t kMesa = 0x10005;

struct Feature {
  std::string_view name;
  c::FeatureName code;
  bool Abilities::* is_present;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"f16", c::FeatureName::ShaderF16, &Abilities::f16},
    {"i64", static_cast<c::FeatureName>(c::NativeFeature::ShaderInt64), &Abilities::i64},
    {"subgroups", static_cast<c::FeatureName>(c::NativeFeature::Subgroup), &Abilities::subgroups},
    {"timestamps", c::FeatureName::TimestampQuery, &Abilities::timestamps},
});

struct Quantity {
  std::string_view name;
  int64_t Abilities::* value;
  int64_t least;
};

constexpr auto kQuantities = std::to_array<Quantity>({
    {"binding_bytes", &Abilities::binding_bytes, 1 << 20},
    {"bindings", &Abilities::bindings, 3},
    {"buffer_bytes", &Abilities::buffer_bytes, 1 << 20},
    {"memory_bytes", &Abilities::memory_bytes, 0},
    {"shared_bytes", &Abilities::shared_bytes, 16 << 10},
    {"workgroups", &Abilities::workgroups, 1},
});

bool lower(Abilities& abilities, std::string_view name, int64_t limit) {
  if (name == "software") {
    abilities.is_software &= limit > 0;
  } else if (const auto* const feature = std::ranges::find(kFeatures, name, &Feature::name);
             feature != kFeatures.end()) {
    abilities.*feature->is_present &= limit > 0;
  } else if (const auto* const quantity = std::ranges::find(kQuantities, name, &Quantity::name);
             quantity != kQuantities.end() && limit >= quantity->least) {
    abilities.*quantity->value = std::min(abilities.*quantity->value, limit);
  } else {
    return false;
  }
  return true;
}

/// A whole number of the heap's units, so that an array's padding is within the limit too.
int64_t usable(std::uint64_t bytes, int64_t most) {
  return round_down(static_cast<int64_t>(std::min<std::uint64_t>(bytes, most)),
                    gpu::Heap::kAlignment);
}

Abilities read_abilities(c::Adapter adapter, const c::AdapterInfo& info) {
  Abilities abilities{.adapter = adapter,
                      .name = std::string(text_of(info.device)),
                      .route = "Vulkan",
                      .is_software = info.adapterType == c::AdapterType::CPU};
  if (info.backendType == c::BackendType::Metal) abilities.route = "Metal";
  if (info.backendType == c::BackendType::D3D12) abilities.route = "DirectX 12";
  for (const Feature& feature : kFeatures) {
    abilities.*feature.is_present = api().AdapterHasFeature(adapter, feature.code) != 0;
  }

  api().AdapterGetLimits(adapter, &abilities.limits);
  const c::Limits& limits = abilities.limits;
  abilities.buffer_bytes = usable(limits.maxBufferSize, int64_t{1} << 40);
  // Offsets are 32-bit.
  abilities.binding_bytes = usable(limits.maxStorageBufferBindingSize,
                                   std::min<int64_t>(abilities.buffer_bytes, INT32_MAX));
  abilities.alignment = std::max<int64_t>(limits.minStorageBufferOffsetAlignment, 16);
  // wgpu allows no more bindings in a group than 1000.
  abilities.bindings = std::min<int64_t>(limits.maxStorageBuffersPerShaderStage, 1000);
  abilities.workgroups = limits.maxComputeWorkgroupsPerDimension;
  abilities.shared_bytes = std::min<int64_t>(limits.maxComputeWorkgroupStorageSize, 48 << 10);

  gpu::Target& target = abilities.target;
  // WebGPU neither tells nor fixes the size of a subgroup, and exchanges stay within the least.
  target.subgroup_threads = info.vendorID == kNvidia || info.vendorID == kAmd ? 32 : 8;
  target.workgroup_threads = static_cast<int>(std::bit_floor(std::min(
      {limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX, 1024U})));
  target.processors = abilities.is_software ? 4 : 32;
  target.compiles_slowly = abilities.is_software;
  return abilities;
}

/// `driver` is such as "Mesa 22.3.6 (LLVM 15.0.6)".
bool is_sound_lavapipe(std::string_view driver) {
  constexpr std::string_view kPrefix = "Mesa ";
  if (!driver.starts_with(kPrefix)) return false;
  const char* const last = std::to_address(driver.end());
  unsigned major = 0;
  unsigned minor = 0;
  const char* const point =
      std::from_chars(std::to_address(driver.begin()) + kPrefix.size(), last, major).ptr;
  if (point != last) std::from_chars(point + 1, last, minor);
  return gpu::is_sound_lavapipe(major, minor);
}

/// Empty if the adapter will do. It may fall short of what the standard promises.
std::string_view lack_of(const Abilities& abilities, const c::AdapterInfo& info) {
  if (abilities.target.workgroup_threads < 128) return "workgroups of 128 threads";
  if (abilities.bindings < 3) return "three buffers for a kernel";
  const bool is_lavapipe = abilities.is_software && info.vendorID == kMesa;
  return is_lavapipe && !is_sound_lavapipe(text_of(info.description)) ? gpu::kSoundLavapipe : "";
}

}  // namespace

std::vector<Abilities> find_devices(std::string* refusals) {
  const char* const limits = std::getenv("ADJOIN_WEBGPU_LIMIT");
  std::multimap<std::pair<bool, c::AdapterType>, Abilities> ranked;
  for (c::Adapter adapter : api().adapters) {
    c::AdapterInfo info = {};
    api().AdapterGetInfo(adapter, &info);
    Abilities abilities = read_abilities(adapter, info);
    const std::pair rank(abilities.is_software, info.adapterType);
    const std::string_view lack = lack_of(abilities, info);
    api().AdapterInfoFreeMembers(info);
    if (!lack.empty()) {
      if (refusals != nullptr) *refusals += fmt::format("; {} lacks {}", abilities.name, lack);
      continue;
    }
    apply_limits(abilities, limits != nullptr ? limits : "");
    ranked.emplace(rank, std::move(abilities));
  }
  std::vector<Abilities> found;
  for (auto& [rank, abilities] : ranked) found.push_back(std::move(abilities));
  return found;
}

void apply_limits(Abilities& abilities, std::string_view limits) {
  gpu::read_limits("ADJOIN_WEBGPU_LIMIT", limits, [&](std::string_view name, int64_t limit) {
    return lower(abilities, name, limit);
  });
  abilities.buffer_bytes = round_down(abilities.buffer_bytes, gpu::Heap::kAlignment);
  abilities.binding_bytes = usable(abilities.binding_bytes, abilities.buffer_bytes);
  gpu::Target& target = abilities.target;
  target.shared_bytes = abilities.shared_bytes -
                        (abilities.subgroups ? 0 : kExchangeBytes * target.workgroup_threads);
}

std::vector<c::FeatureName> features_of(const Abilities& abilities) {
  std::vector<c::FeatureName> features;
  for (const Feature& feature : kFeatures) {
    if (abilities.*feature.is_present) features.push_back(feature.code);
  }
  return features;
}

std::string describe(const Abilities& abilities) {
  return fmt::format(
      "{}through {}, no f64, {}, {}, {}subgroups, {} KiB of shared memory, arrays up to {} MiB, "
      "may flush subnormals",
      abilities.is_software ? "software, " : "", abilities.route,
      abilities.f16 ? "f16" : "f16 in software", abilities.i64 ? "i64" : "i64 in pairs",
      abilities.subgroups ? "" : "no ", abilities.shared_bytes >> 10,
      abilities.binding_bytes >> 20);
}

}  // namespace adjoin::webgpu
