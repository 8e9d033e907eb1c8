// Finding and opening shared libraries at run time, so that the build needs none of them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace adjoin {

/// An open library, whose symbols stay out of the process's global scope. It is never closed,
/// because such libraries register work for the exit.
class Library {
 public:
  /// `file` is a path, or a bare name for the loader's own search. `failure` gets the reason.
  static std::optional<Library> open(const std::string& file, std::string* failure = nullptr);
  /// The copy that the process has loaded already, if there is one.
  static std::optional<Library> loaded(const std::string& file);

  const std::string& file() const { return file_; }

  /// Null if neither the library nor one that it depends on has `symbol`.
  void* find(const char* symbol) const;

  /// Throws DeviceError where `find` gives null.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  Library(void* handle, std::string file) : handle_(handle), file_(std::move(file)) {}

  void* require(const char* symbol) const;

  void* handle_;
  std::string file_;
};

/// The paths that match the glob `pattern` within `folder`, whose own name is taken literally.
/// There are none unless `folder` is an absolute path, and it may be null, as `getenv` gives.
std::vector<std::string> paths_within(const char* folder, std::string_view pattern);

/// Likewise within the folders that pip installs into: the one that holds Adjoin's own package,
/// and then those of an active virtual or conda environment.
std::vector<std::string> paths_in_python_packages(std::string_view pattern);

}  // namespace adjoin
