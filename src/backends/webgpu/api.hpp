// wgpu-native, opened at run time, and its errors as exceptions.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/gpu/fork.hpp"
#include "backends/webgpu/declarations.hpp"

namespace adjoin::webgpu {

struct Api : c::Functions {
  /// Vulkan's, Metal's and DirectX 12's, for the life of the process.
  std::vector<c::Adapter> adapters;
};

/// Throws DeviceError if there is no library of the right version.
Api& api();

inline std::string_view text_of(c::StringView view) {
  if (view.data == nullptr) return {};
  return view.length == SIZE_MAX ? view.data : std::string_view(view.data, view.length);
}

/// A device that is never destroyed, and whose errors reach `check`.
c::Device open_device(c::Adapter adapter, std::span<const c::FeatureName> features,
                      const c::Limits& limits);

/// Throws the first error of this thread's calls since the last check, saying what could not be
/// done: MemoryError, DeviceError for a lost device, or else InternalError. It stands in for error
/// scopes, of which wgpu-native keeps one stack for all threads.
void check(std::string_view action);

/// Calls `function(argument)`, and returns false if wgpu-native aborts meanwhile. That is how its
/// functions to submit, poll and read a mapping report any failure, a lost device included.
/// `function` must hold nothing that has a destructor.
bool survives(void (*function)(const void*), const void* argument);

template <class Handle>
struct Release {
  void (*release)(Handle) = nullptr;

  void operator()(Handle handle) const {
    if (!gpu::is_forked()) release(handle);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<Handle>>;

/// Takes an object that was just made, and checks that it is valid.
template <class Handle>
Owned<Handle> own(Handle handle, void (*release)(Handle), std::string_view action) {
  Owned<Handle> owned(handle, {release});
  check(action);
  return owned;
}

}  // namespace adjoin::webgpu
