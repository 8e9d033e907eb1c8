// What each WebGPU adapter can do.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/target.hpp"
#include "backends/webgpu/declarations.hpp"

namespace adjoin::webgpu {

/// The shared memory that each thread takes to exchange values without subgroups.
inline constexpr std::int64_t kExchangeBytes = 4;

struct Abilities {
  c::Adapter adapter = nullptr;
  c::Limits limits = {};
  std::string name;
  /// "Vulkan", "Metal" or "DirectX 12".
  std::string_view route;
  bool is_software = false;

  bool f16 = false;
  bool i64 = false;
  bool subgroups = false;
  bool timestamps = false;

  /// The most that one buffer holds, and that a kernel sees of one.
  std::int64_t buffer_bytes = 0;
  std::int64_t binding_bytes = 0;
  /// WebGPU does not tell how much memory there is.
  std::int64_t memory_bytes = INT64_MAX;
  /// Where a binding may start.
  std::int64_t alignment = 0;
  /// How many a kernel may have; at least 3.
  std::int64_t bindings = 0;
  /// Along each axis.
  std::int64_t workgroups = 0;
  std::int64_t shared_bytes = 0;
  gpu::Target target;
};

/// Discrete GPUs first and software last, each within `ADJOIN_WEBGPU_LIMIT`. Throws DeviceError if
/// there is no library. `refusals` gets what each adapter that is left out lacks.
std::vector<Abilities> find_devices(std::string* refusals = nullptr);

/// Lowers abilities as `limits` says: "i64=0,bindings=8". Throws ArgumentError for any other text.
void apply_limits(Abilities& abilities, std::string_view limits);

/// The features that a device with these abilities is opened with.
std::vector<c::FeatureName> features_of(const Abilities& abilities);

/// In words, for `adjoin devices`.
std::string describe(const Abilities& abilities);

}  // namespace adjoin::webgpu
