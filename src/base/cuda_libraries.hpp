// Where NVIDIA's shared libraries are.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/library.hpp"

namespace adjoin {

/// The newest major version of CUDA whose interface is known to match our declarations.
inline constexpr int kNewestCudaMajor = 13;

/// Throws DeviceError, saying what is missing.
Library open_cuda_driver();

/// The library `name` by the name of its file, from the places that `open_cuda_library` tries.
std::optional<Library> find_cuda_library(std::string_view name, const std::string& file);

/// The newest `lib<name>.so` of CUDA 12 up to `newest_major`. A copy that the process has loaded
/// comes first, then pip's, then the system's: a framework in the same process needs its own.
/// The number in the file's name is CUDA's less `version_lag`, which is 1 for cuSOLVER.
/// Throws DeviceError, saying what is missing.
Library open_cuda_library(std::string_view name, int newest_major, int version_lag = 0);

}  // namespace adjoin
