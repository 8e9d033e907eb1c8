#include "ahead_of_time/weights_file.hpp"

#include <array>

#include "ahead_of_time/runtime/checksum.hpp"
#include "ahead_of_time/runtime/image.hpp"
#include "base/files.hpp"
#include "base/integers.hpp"

namespace adjoin::aot {

int64_t WeightsFile::add(const Array& array) {
  const auto [entry, is_new] =
      offsets_.try_emplace({array.data(), array.size_bytes()}, size_bytes_);
  if (is_new) {
    arrays_.push_back(array);
    size_bytes_ += round_up(array.size_bytes(), kAlignment);
  }
  return entry->second;
}

std::uint64_t WeightsFile::checksum() const {
  Checksum checksum;
  for (const Array& array : arrays_) {
    checksum.add(std::span(static_cast<const std::byte*>(array.data()), array.size_bytes()));
  }
  return checksum.value();
}

void WeightsFile::write(const std::string& path) const {
  constexpr std::array<char, kAlignment> kZeros{};
  std::vector<std::string_view> parts;
  for (const Array& array : arrays_) {
    const int64_t bytes = array.size_bytes();
    parts.emplace_back(static_cast<const char*>(array.data()), bytes);
    parts.emplace_back(kZeros.data(), round_up(bytes, kAlignment) - bytes);
  }
  replace_file(path, parts);
}

}  // namespace adjoin::aot
