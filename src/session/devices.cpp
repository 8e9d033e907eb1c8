#include "session/devices.hpp"

#include <algorithm>

#include "adjoin/session.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/cpu/runtime.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/vulkan/vulkan.hpp"
#include "backends/webgpu/webgpu.hpp"
#include "base/array_access.hpp"
#include "base/fail.hpp"

namespace adjoin {
namespace {

[[noreturn]] void refuse(Device device) {
  if (device.kind == DeviceKind::Cpu) {
    fail<DeviceError>("device {} is absent: the only CPU device is cpu", to_string(device));
  }
  fail<DeviceError>("expected a device of one kind, got {}", to_string(device));
}

/// A runtime that is good for allocating and copying.
std::shared_ptr<exec::Runtime> open_runtime(Device device) {
  if (device == Device::cpu()) return cpu::open_runtime(1);
  if (device.kind == DeviceKind::Cuda) return cuda::open_runtime(device.index);
  if (device.kind == DeviceKind::Vulkan) return vulkan::open_runtime(device.index);
  if (device.kind == DeviceKind::WebGpu) return webgpu::open_runtime(device.index);
  refuse(device);
}

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> present = {cpu::device_info()};
  for (const auto list : {cuda::devices, vulkan::devices, webgpu::devices}) {
    for (DeviceInfo& info : list()) present.push_back(std::move(info));
  }
  // WebGPU does not tell how much memory a device has, but another interface to it may.
  for (DeviceInfo& info : present) {
    const auto first = std::ranges::find(present, info.name, &DeviceInfo::name);
    if (info.memory_bytes == 0) info.memory_bytes = first->memory_bytes;
  }
  return present;
}

Array device_put(const Array& array, Device device) {
  if (device == Device::automatic()) device = Session(device, {.threads = 1}).device();
  return array.device() == device ? array : session::copy_to(*open_runtime(device), array);
}

namespace session {

std::vector<DeviceInfo> ranked_devices() {
  // They come with the CPU first, and then the best first.
  std::vector<DeviceInfo> ranked = devices();
  std::ranges::rotate(ranked, ranked.begin() + 1);
  std::erase_if(ranked, [](const DeviceInfo& info) { return info.is_software; });
  return ranked;
}

std::shared_ptr<compiler::Backend> open_backend(Device device, int threads) {
  if (device == Device::cpu()) return cpu::open_backend(threads);
  if (device.kind == DeviceKind::Cuda) return cuda::open_backend(device.index);
  if (device.kind == DeviceKind::Vulkan) return vulkan::open_backend(device.index);
  if (device.kind == DeviceKind::WebGpu) return webgpu::open_backend(device.index);
  refuse(device);
}

Array allocate_array(exec::Runtime& runtime, const TensorType& type) {
  if (runtime.device() == Device::cpu()) return Array::empty(type.shape, type.dtype);
  return ArrayAccess::own(type, runtime.allocate(size_bytes(type)), runtime.device());
}

Array copy_to(exec::Runtime& runtime, const Array& array) {
  Array copy = allocate_array(runtime, array.type());
  copy_into(copy, array);
  return copy;
}

void copy_into(const Array& target, const Array& source) {
  const int64_t bytes = source.size_bytes();
  if (bytes == 0) return;
  ArrayAccess::keep_alive(target, ArrayAccess::kept_by(source));
  if (source.device() == target.device()) {
    open_runtime(target.device())->copy(target.data(), source.data(), bytes);
  } else if (target.device() == Device::cpu()) {
    open_runtime(source.device())->download(target.data(), source.data(), bytes);
  } else {
    const Array host = device_put(source, Device::cpu());
    open_runtime(target.device())->upload(target.data(), host.data(), bytes);
  }
}

}  // namespace session
}  // namespace adjoin
