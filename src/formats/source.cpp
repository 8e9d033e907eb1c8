#include "formats/source.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"
#include "base/text.hpp"

namespace adjoin::formats {
namespace {

static_assert(std::endian::native == std::endian::little,
              "readers copy little-endian elements as they are");

constexpr int64_t kWindowBytes = 8 << 10;

}  // namespace

Source::Source(const std::string& path)
    : name_(fmt::format("'{}'", path)),
      path_(path),
      file_(std::in_place, path),
      size_(file_->size()) {}

Source::Source(std::span<const std::byte> bytes, std::string name)
    : name_(std::move(name)),
      size_(std::ssize(bytes)),
      window_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

void Source::require(Extent extent, std::string_view what) const {
  if (extent.bytes <= size_ - extent.offset) return;
  fail<FormatError>("{} is truncated at byte {}: expected {} bytes of {} from byte {}", name_,
                    size_, extent.bytes, what, extent.offset);
}

std::string_view Source::view(Extent extent) {
  require(extent, "data");
  if (!window_holds(extent)) {
    buffer_.resize(std::min(std::max(extent.bytes, kWindowBytes), size_ - extent.offset));
    file_->read(extent.offset, std::ssize(buffer_), buffer_.data());
    window_ = buffer_;
    window_offset_ = extent.offset;
  }
  return window_.substr(extent.offset - window_offset_, extent.bytes);
}

void Source::copy(Extent extent, void* destination) {
  require(extent, "data");
  if (extent.bytes == 0) return;
  if (window_holds(extent)) {
    std::memcpy(destination, view(extent).data(), extent.bytes);
  } else {
    file_->read(extent.offset, extent.bytes, destination);
  }
}

Array Source::map(int64_t offset, const TensorType& type) {
  const Extent extent{offset, stored_bytes(*this, offset, type)};
  require(extent, to_string(type));
  // Quantised blocks are read from any address.
  const bool is_aligned =
      info_of(type.dtype).block_elements > 1 || offset % size_bytes(type.dtype) == 0;
  const bool is_usable = is_aligned && type.dtype != DType::Bool;
  if (file_ && is_usable && extent.bytes > 0) {
    if (!mapping_) mapping_ = file_->map();
    return Array::adopt(type, {mapping_, static_cast<std::byte*>(mapping_.get()) + offset});
  }
  Array array = Array::empty(type.shape, type.dtype);
  copy(extent, array.data());
  normalize_bools(array);
  return array;
}

void Source::fail_at(int64_t offset, std::string_view problem) const {
  fail<FormatError>("{} is malformed at byte {}: {}", name_, offset, problem);
}

bool Source::window_holds(Extent extent) const {
  return extent.offset >= window_offset_ && extent.end() <= window_offset_ + std::ssize(window_);
}

void refuse_placeholder(Source& source) {
  constexpr int64_t kTellingBytes = 64;
  std::string start = in_lower_case(source.view({0, std::min(kTellingBytes, source.size())}));
  start.erase(0, start.find_first_not_of("\xEF\xBB\xBF \t\r\n"));
  if (start.starts_with("version https://git-lfs")) {
    fail<FormatError>("{} is a Git LFS pointer; `git lfs pull` fetches the file", source.name());
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    fail<FormatError>("{} is a web page; download the file that it shows", source.name());
  }
}

int64_t stored_bytes(const Source& source, int64_t offset, const TensorType& type,
                     std::string_view tensor) {
  try {
    return size_bytes(type);
  } catch (const ShapeError& error) {
    source.fail_at(offset, fmt::format("{} has an impossible shape: {}", tensor, error.what()));
  }
}

void normalize_bools(const Array& array) {
  if (array.dtype() != DType::Bool) return;
  for (std::uint8_t& byte : std::span(static_cast<std::uint8_t*>(array.data()), array.size())) {
    byte = byte != 0 ? 1 : 0;
  }
}

}  // namespace adjoin::formats
