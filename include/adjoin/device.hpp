#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "adjoin/export.hpp"

namespace adjoin {

enum class DeviceKind : std::uint8_t { Cpu, Cuda, Vulkan, WebGpu, Auto };

/// Names a device. Whether it is present shows when a Session or `device_put` opens it.
struct ADJOIN_API Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;

  static Device cpu() { return {DeviceKind::Cpu, 0}; }
  static Device cuda(int index = 0) { return {DeviceKind::Cuda, index}; }
  static Device vulkan(int index = 0) { return {DeviceKind::Vulkan, index}; }
  static Device webgpu(int index = 0) { return {DeviceKind::WebGpu, index}; }
  /// For a Session, the best device that can run each graph. For `device_put`, the best device.
  static Device automatic() { return {DeviceKind::Auto, 0}; }

  /// Reads "auto", or else "cpu", "cuda", "vulkan" or "webgpu", each with an optional ":index".
  /// Throws DeviceError for anything else.
  static Device parse(std::string_view text);

  bool operator==(const Device&) const = default;
};

struct DeviceInfo {
  Device device;
  /// The maker's name for it.
  std::string name;
  /// What Adjoin makes use of, in words.
  std::string abilities;
  std::int64_t memory_bytes = 0;
  /// Whether it is a GPU that the CPU imitates, and so is slower than the CPU itself.
  bool is_software = false;
};

/// "cpu", "cuda:0", "auto"
ADJOIN_API std::string to_string(Device device);

}  // namespace adjoin
