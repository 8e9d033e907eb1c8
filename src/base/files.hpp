// Files, through POSIX calls. Every failure is a FileError that names the file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace adjoin {

/// A regular file, open for reading. Threads may read it at once.
class InputFile {
 public:
  explicit InputFile(std::string path);

  std::int64_t size() const { return size_; }
  void read(std::int64_t offset, std::int64_t bytes, void* destination) const;
  /// The whole file, which must not be empty, in pages that are read when they are touched. The
  /// mapping outlives this object, and writing to it leaves the file alone.
  std::shared_ptr<void> map() const;

 private:
  std::string path_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
};

/// A path up to and with its last slash, so that a name can follow. Empty for a bare name.
std::string folder_prefix(const std::string& path);

enum class PathKind : std::uint8_t { Nothing, Folder, File };

/// What `path` leads to, through any links.
PathKind kind_at(const std::string& path);

/// Makes the folder and those above it, where they are missing.
void make_folders(const std::string& path);

/// Writes `parts`, one after another, to `path`. Readers see the old file or all of the new one,
/// and a failure leaves the old one. Follows links, keeps the old file's permissions, and refuses
/// to replace anything but a regular file.
void replace_file(const std::string& path, const std::vector<std::string_view>& parts);

}  // namespace adjoin
