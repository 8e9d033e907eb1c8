#include "base/library.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>

#include "base/fail.hpp"
#include "base/files.hpp"

namespace adjoin {
namespace {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

}  // namespace

std::optional<Library> Library::open(const std::string& file, std::string* failure) {
  if (void* handle = dlopen(file.c_str(), kOpenFlags)) return Library(handle, file);
  if (failure != nullptr) *failure = dlerror();
  return std::nullopt;
}

std::optional<Library> Library::loaded(const std::string& file) {
  if (void* handle = dlopen(file.c_str(), kOpenFlags | RTLD_NOLOAD)) return Library(handle, file);
  return std::nullopt;
}

void* Library::find(const char* symbol) const { return dlsym(handle_, symbol); }

void* Library::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) fail<DeviceError>("{} is too old: it has no {}", file_, symbol);
  return address;
}

std::vector<std::string> paths_within(const char* folder, std::string_view pattern) {
  if (folder == nullptr || *folder != '/') return {};
  std::string escaped;
  for (const char letter : std::string_view(folder)) {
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

std::vector<std::string> paths_in_python_packages(std::string_view pattern) {
  std::vector<std::string> paths;
  // In a Python package, this code is in adjoin/lib, within the folder that holds all packages.
  Dl_info self{};
  if (dladdr(&kOpenFlags, &self) != 0 && self.dli_fname != nullptr) {
    paths = paths_within((folder_prefix(self.dli_fname) + "../..").c_str(), pattern);
  }
  const std::string within_environment = fmt::format("lib/python3*/site-packages/{}", pattern);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const std::vector<std::string> more = paths_within(std::getenv(variable), within_environment);
    paths.insert(paths.end(), more.begin(), more.end());
  }
  return paths;
}

}  // namespace adjoin
