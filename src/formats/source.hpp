// The bytes that a reader decodes, from a file or from memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "adjoin/array.hpp"
#include "base/files.hpp"

namespace adjoin::formats {

/// A run of bytes in a source.
struct Extent {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  std::int64_t end() const { return offset + bytes; }
};

/// A file is never read whole: its structure passes through a small window, and its tensors go
/// straight to their arrays. So loading needs no memory beyond the result.
class Source {
 public:
  explicit Source(const std::string& path);
  /// `bytes` must outlive the source.
  explicit Source(std::span<const std::byte> bytes, std::string name = "the buffer");

  std::int64_t size() const { return size_; }

  /// Throws FormatError unless `extent`, which holds `what`, lies within the source.
  void require(Extent extent, std::string_view what) const;
  /// Valid until the next call.
  std::string_view view(Extent extent);
  void copy(Extent extent, void* destination);
  /// The dense tensor at `offset`. It maps a file if kernels can use the bytes as they are, and is
  /// otherwise a copy.
  Array map(std::int64_t offset, const TensorType& type);

  /// For errors: "'model.onnx'", or "the buffer".
  const std::string& name() const { return name_; }
  /// Empty for bytes in memory.
  const std::string& path() const { return path_; }
  /// Throws FormatError.
  [[noreturn]] void fail_at(std::int64_t offset, std::string_view problem) const;

 private:
  bool window_holds(Extent extent) const;

  std::string name_;
  std::string path_;
  std::optional<InputFile> file_;
  std::shared_ptr<void> mapping_;
  std::int64_t size_ = 0;
  std::string buffer_;
  /// Part of the file, held in `buffer_`; or all of the caller's memory.
  std::string_view window_;
  std::int64_t window_offset_ = 0;
};

/// Throws FormatError for what a failed download leaves in a file's place: a Git LFS pointer, or a
/// web page.
void refuse_placeholder(Source& source);

/// The bytes of a tensor that `source` describes at `offset`. An impossible shape is a FormatError.
std::int64_t stored_bytes(const Source& source, std::int64_t offset, const TensorType& type,
                          std::string_view tensor = "a tensor");

/// Files may hold any byte for true, but kernels rely on 0 and 1. Leaves other dtypes alone.
void normalize_bools(const Array& array);

}  // namespace adjoin::formats
