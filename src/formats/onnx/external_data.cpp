#include "formats/onnx/external_data.hpp"

#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/integers.hpp"

namespace adjoin::onnx {
namespace {

using formats::Extent;

enum class EntryField : std::uint32_t { Key = 1, Value = 2 };

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(path.c_str(), resolved.data()) == nullptr) {
    fail<FileError>("cannot open '{}': {}", path, std::generic_category().message(errno));
  }
  return resolved.data();
}

}  // namespace

void ExternalData::Place::read_entry(Message entry) {
  std::string key;
  std::string value;
  while (entry.next()) {
    switch (entry.field<EntryField>()) {
      case EntryField::Key: key = entry.text(); break;
      case EntryField::Value: value = entry.text(); break;
    }
  }
  const auto count = [&] {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc() || end != value.data() + value.size() || number < 0) {
      entry.fail(
          fmt::format("the {} of external data is '{}'; expected a count of bytes", key, value));
    }
    return number;
  };
  if (key == "location") location = value;
  if (key == "offset") offset = count();
  if (key == "length") length = count();
}

std::optional<std::string> ExternalData::resolve(const std::string& location) const {
  if (location.empty() || location.front() == '/' || location.find('\0') != std::string::npos ||
      ('/' + location + '/').find("/../") != std::string::npos) {
    return std::nullopt;
  }
  const std::string folder = folder_prefix(model_path_);
  std::string path = real_path(folder + location);
  std::string real_folder = real_path(folder + '.');
  if (!real_folder.ends_with('/')) real_folder += '/';
  // A download cache links the model and its data alike into one other folder.
  if (path.starts_with(real_folder) || folder_prefix(path) == folder_prefix(real_path(model_path_)))
    return path;
  return std::nullopt;
}

Array ExternalData::read(const Message& message, const std::string& name, const TensorType& type,
                         const Place& place) {
  if (model_path_.empty())
    throw UnsupportedError("external data, for a model that is not loaded from a path");
  const std::optional<std::string> path = resolve(place.location);
  if (!path)
    message.fail(
        fmt::format("tensor '{}' is in '{}', outside the model's folder", name, place.location));
  const Extent extent{place.offset,
                      formats::stored_bytes(message.source(), message.offset(), type)};
  if (place.length.value_or(extent.bytes) != extent.bytes) {
    message.fail(fmt::format("tensor '{}' is {}, which needs {} bytes, but it has {}", name,
                             to_string(type), extent.bytes, *place.length));
  }
  formats::Source source(*path);
  formats::refuse_placeholder(source);
  source.require(extent, fmt::format("tensor '{}'", name));
  if (extent.bytes == 0) return Array::empty(type.shape, type.dtype);

  std::map<int64_t, Array>& earlier = tensors_[*path];
  if (const auto after = earlier.lower_bound(extent.end()); after != earlier.begin()) {
    const auto& [offset, array] = *std::prev(after);
    if (offset == extent.offset && array.type() == type) return array;
    if (offset + array.size_bytes() > extent.offset) {
      message.fail(fmt::format("tensor '{}' overlaps another in '{}'", name, place.location));
    }
  }
  const Array array = Array::empty(type.shape, type.dtype);
  source.copy(extent, array.data());
  formats::normalize_bools(array);
  return earlier[extent.offset] = array;
}

}  // namespace adjoin::onnx
