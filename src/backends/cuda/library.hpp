// Finding and opening NVIDIA's shared libraries at run time.
#pragma once

#include <string>
#include <string_view>

namespace adjoin::cuda {

/// An open library. It is never closed, because these libraries register work for the exit.
class Library {
 public:
  /// Both throw DeviceError, saying what is missing.
  static Library open_driver();
  /// The newest `lib<name>.so` of CUDA 12 up to `newest_major`. A copy that the process has loaded
  /// comes first, then pip's, then the system's: a framework in the same process needs its own.
  static Library open_toolkit(std::string_view name, int newest_major);

  /// Throws DeviceError if the library lacks `symbol`.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
  }

 private:
  Library(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}

  void* find(const char* symbol) const;

  void* handle_;
  std::string name_;
};

/// The newest major version of CUDA whose interface is known to match our declarations.
inline constexpr int kNewestCudaMajor = 13;

}  // namespace adjoin::cuda
