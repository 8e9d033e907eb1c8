#include "base/cuda_libraries.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/files.hpp"

namespace adjoin {
namespace {

constexpr int kOldestCudaMajor = 12;

/// Where `file` may be, best first. The bare name stands for the loader's own search.
std::vector<std::string> candidates(const std::string& file) {
  std::vector<std::string> paths = paths_in_python_packages("nvidia/*/lib/" + file);
  const auto add = [&](const char* folder, const std::string& pattern) {
    for (std::string& path : paths_within(folder, pattern + file)) paths.push_back(std::move(path));
  };
  paths.push_back(file);
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    add(std::getenv(variable), "lib*/");
  }
  add("/usr/local", "cuda*/lib*/");
  return paths;
}

}  // namespace

std::optional<Library> find_cuda_library(std::string_view name, const std::string& file) {
  if (std::optional<Library> loaded = Library::loaded(file)) return loaded;
  for (const std::string& path : candidates(file)) {
    std::optional<Library> library = Library::open(path);
    if (!library) continue;
    // NVRTC opens this companion by its bare name, which the loader would not find here.
    const std::string companions = fmt::format("lib{}-builtins.so.*", name);
    for (const std::string& companion : paths_within(folder_prefix(path).c_str(), companions)) {
      Library::open(companion);
    }
    return library;
  }
  return std::nullopt;
}

Library open_cuda_driver() {
  std::string failure;
  if (std::optional<Library> driver = Library::open("libcuda.so.1", &failure)) return *driver;
  fail<DeviceError>("cuda: cannot open NVIDIA's driver: {}", failure);
}

Library open_cuda_library(std::string_view name, int newest_major, int version_lag) {
  const int newest = std::clamp(newest_major, kOldestCudaMajor, kNewestCudaMajor);
  for (int major = newest; major >= kOldestCudaMajor; --major) {
    const std::string file = fmt::format("lib{}.so.{}", name, major - version_lag);
    if (std::optional<Library> library = find_cuda_library(name, file)) return *library;
  }
  fail<DeviceError>(
      "cuda: cannot find lib{}.so.{}; install the CUDA {} toolkit, and set CUDA_HOME if it is not "
      "in /usr/local",
      name, newest - version_lag, newest);
}

}  // namespace adjoin
