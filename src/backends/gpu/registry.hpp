// The devices that a process has opened, which last as long as it does.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "adjoin/device.hpp"
#include "backends/gpu/fork.hpp"
#include "base/fail.hpp"

namespace adjoin::gpu {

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

  /// For a back end that can use only some devices. `find` lists their abilities, and adds to its
  /// argument what the others lack. `noun` is what the back end calls a device.
  template <class Find>
  std::shared_ptr<Runtime> open(Device device, std::string_view noun, const Find& find) {
    const int index = device.index;
    return open(index, [&] {
      std::string refusals;
      const auto found = find(&refusals);
      if (index < 0 || index >= std::ssize(found)) {
        fail<DeviceError>("device {} is absent: {} {}{} can be used{}", to_string(device),
                          found.size(), noun, found.size() == 1 ? "" : "s", refusals);
      }
      return std::make_shared<Runtime>(index, found[index]);
    });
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
