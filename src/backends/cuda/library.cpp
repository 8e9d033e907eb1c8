#include "backends/cuda/library.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/fail.hpp"

namespace adjoin::cuda {
namespace {

constexpr int kOldestCudaMajor = 12;
constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

/// The paths that match `pattern` within `folder`, whose own name is taken literally.
std::vector<std::string> matches(std::string_view folder, std::string_view pattern) {
  std::string escaped;
  for (const char letter : folder) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  glob_t found{};
  std::vector<std::string> paths;
  if (glob(fmt::format("{}/{}", escaped, pattern).c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  return paths;
}

/// Where `file` may be, best first. The bare name stands for the loader's own search.
std::vector<std::string> candidates(const std::string& file) {
  std::vector<std::string> paths;
  const auto add = [&](const char* folder, std::string_view pattern) {
    if (folder == nullptr || *folder != '/') return;
    for (std::string& path : matches(folder, fmt::format("{}/{}", pattern, file))) {
      paths.push_back(std::move(path));
    }
  };
  // In a Python package, this code is one folder below the one that holds pip's `nvidia`.
  Dl_info self{};
  if (dladdr(&kOpenFlags, &self) != 0 && self.dli_fname != nullptr) {
    add(folder_of(folder_of(self.dli_fname)).c_str(), "nvidia/*/lib");
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    add(std::getenv(variable), "lib/python3*/site-packages/nvidia/*/lib");
  }
  paths.push_back(file);
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    add(std::getenv(variable), "lib*");
  }
  add("/usr/local", "cuda*/lib*");
  return paths;
}

void* open_file(const std::string& file, std::string_view name) {
  if (void* loaded = dlopen(file.c_str(), kOpenFlags | RTLD_NOLOAD)) return loaded;
  for (const std::string& path : candidates(file)) {
    void* handle = dlopen(path.c_str(), kOpenFlags);
    if (handle == nullptr) continue;
    if (path != file) {
      // NVRTC opens this companion by its bare name, which the loader would not find here.
      const std::string companions = fmt::format("lib{}-builtins.so.*", name);
      for (const std::string& companion : matches(folder_of(path), companions)) {
        dlopen(companion.c_str(), kOpenFlags);
      }
    }
    return handle;
  }
  return nullptr;
}

}  // namespace

Library Library::open_driver() {
  const char* const file = "libcuda.so.1";
  void* handle = dlopen(file, kOpenFlags);
  if (handle == nullptr) fail<DeviceError>("cuda: cannot open NVIDIA's driver: {}", dlerror());
  return {handle, file};
}

Library Library::open_toolkit(std::string_view name, int newest_major) {
  const int newest = std::clamp(newest_major, kOldestCudaMajor, kNewestCudaMajor);
  for (int major = newest; major >= kOldestCudaMajor; --major) {
    const std::string file = fmt::format("lib{}.so.{}", name, major);
    if (void* handle = open_file(file, name)) return {handle, file};
  }
  fail<DeviceError>(
      "cuda: cannot find lib{}.so.{}; install the CUDA {} toolkit, and set CUDA_HOME if it is not "
      "in /usr/local",
      name, newest, newest);
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail<DeviceError>("cuda: {} is too old: it has no {}", name_, symbol);
  return address;
}

}  // namespace adjoin::cuda
