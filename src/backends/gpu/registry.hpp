// The devices that a process has opened, which last as long as it does and are no use to a fork.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

namespace adjoin::gpu {

/// Notes that a driver is loaded. One note serves all, since WebGPU runs on Vulkan's drivers.
void watch_for_fork();

/// Whether this process is a fork of one that had loaded a driver, which it must leave alone.
bool is_forked();

/// Throws DeviceError in such a process.
void refuse_if_forked(std::string_view backend);

/// A back end's one runtime for each device. Thread-safe.
template <class Runtime>
class Registry {
 public:
  /// Never destroyed: other threads may still be running when the process exits.
  static Registry& of(std::string_view backend) {
    // In a fork the mutex may be held for ever.
    refuse_if_forked(backend);
    static auto& registry = *new Registry();
    return registry;
  }

  /// Calls `make` if the device has no runtime yet.
  template <class Make>
  std::shared_ptr<Runtime> open(int index, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (!opened_.contains(index)) opened_.emplace(index, make());
    return opened_.at(index);
  }

  void install(const std::shared_ptr<Runtime>& runtime) {
    const std::scoped_lock lock(mutex_);
    opened_[runtime->device().index] = runtime;
  }

 private:
  std::mutex mutex_;
  std::map<int, std::shared_ptr<Runtime>> opened_;
};

}  // namespace adjoin::gpu
