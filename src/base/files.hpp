// Files, through POSIX calls. Every failure is a FileError that names the file.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace adjoin {

/// Owns a file descriptor, which is negative if opening failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// A regular file, open for reading. Threads may read it at once.
class InputFile {
 public:
  explicit InputFile(std::string path);

  std::int64_t size() const { return size_; }
  void read(std::int64_t offset, std::int64_t bytes, void* destination) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
};

/// Writes `parts`, one after another, to `path`. Readers see the old file or all of the new one,
/// and a failure leaves the old one. Follows links, keeps the old file's permissions, and refuses
/// to replace anything but a regular file.
void replace_file(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace adjoin
